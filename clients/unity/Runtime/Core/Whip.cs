using System;
using System.Linq;
using System.Net;
using System.Text;
using System.Text.RegularExpressions;
using System.Threading;
using System.Threading.Tasks;

namespace Statecast
{
    /// <summary>One connection of any WebRTC library, with a video track to send.</summary>
    public interface IWhipPeer : IDisposable
    {
        /// <summary>The local description. It needs no candidates.</summary>
        Task<string> Offer();

        Task Accept(string answer);

        /// <summary>The connection has failed or dropped.</summary>
        bool Broken { get; }
    }

    /// <summary>A STUN or TURN server that the Statecast server names.</summary>
    public sealed class IceServer
    {
        public string Url;
        public string Username;
        public string Credential;

        /// <summary>Reads Link headers, as in RFC 9725, section 4.6.</summary>
        public static IceServer[] FromLinks(string links) =>
            Regex.Matches(links ?? "", @"<([^>]+)>((?:""(?:[^""\\]|\\.)*""|[^,""])*)").Cast<Match>()
                .Where(link => GetLinkParameter(link, "rel") == "ice-server")
                .Select(link => new IceServer
                {
                    Url = link.Groups[1].Value,
                    Username = GetLinkParameter(link, "username"),
                    Credential = GetLinkParameter(link, "credential"),
                })
                .ToArray();

        static string GetLinkParameter(Match link, string name) =>
            Regex.Matches(link.Groups[2].Value, @"([\w-]+)=(?:""(?<value>(?:[^""\\]|\\.)*)""|(?<value>[^;\s]*))")
                .Cast<Match>()
                .Where(pair => pair.Groups[1].Value == name)
                .Select(pair => Regex.Replace(pair.Groups["value"].Value, @"\\(.)", "$1"))
                .FirstOrDefault();
    }

    /// <summary>WHIP's signalling, independent of any WebRTC library.</summary>
    public static class Whip
    {
        static readonly TimeSpan SessionCheckInterval = TimeSpan.FromSeconds(2);

        /// <summary>Publishes until cancelled, and reconnects. Throws if another publisher takes the stream.</summary>
        public static async Task Publish(
            this StatecastClient client, string stream, Func<IceServer[], IWhipPeer> newPeer, uint rotation = 0,
            CancellationToken cancel = default)
        {
            var endpoint = Transport.BuildStreamPath(stream, $"whip?rotation={rotation}");
            string session = null;
            IWhipPeer peer = null;
            var isAnswered = false;
            try
            {
                for (; ; await Task.Delay(SessionCheckInterval, cancel))
                {
                    try
                    {
                        var isActive = session != null && await IsSessionActive(client, session, cancel);
                        if (isActive && isAnswered && !peer.Broken) continue;
                        var links = (await SendWhipRequest(client, "OPTIONS", endpoint, null, cancel)).Headers["Link"];
                        isAnswered = false;
                        peer?.Dispose();
                        peer = newPeer(IceServer.FromLinks(links));
                        var answer = await SendWhipRequest(client, "POST", endpoint, await peer.Offer(), cancel);
                        session = answer.Headers["Location"];
                        await peer.Accept(answer.Body);
                        isAnswered = true;
                    }
                    catch (StatecastException error) when (!error.IsPermanent && session != null) { }
                }
            }
            finally
            {
                peer?.Dispose();
                if (session != null) await DeleteSession(client, session);
            }
        }

        static async Task<bool> IsSessionActive(StatecastClient client, string session, CancellationToken cancel)
        {
            try { await SendWhipRequest(client, "GET", session, null, cancel); }
            catch (StatecastException error) when (error.Status == 404) { return false; }
            return true;
        }

        static async Task DeleteSession(StatecastClient client, string session)
        {
            try { await SendWhipRequest(client, "DELETE", session, null, CancellationToken.None); }
            catch (StatecastException) { } // It is gone already, or will time out.
        }

        static Task<Reply> SendWhipRequest(
            StatecastClient client, string method, string path, string sdp, CancellationToken cancel)
        {
            var body = sdp == null ? null : Encoding.UTF8.GetBytes(sdp);
            return client.Transport.SendRequest(
                method, path, "application/sdp", body, StatecastClient.RequestTimeout, cancel,
                async (headers, reader, _) => new Reply { Headers = headers, Body = await reader.ReadToEndAsync() });
        }

        sealed class Reply
        {
            public WebHeaderCollection Headers;
            public string Body;
        }
    }
}
