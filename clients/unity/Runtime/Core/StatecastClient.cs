using System;
using System.Collections.Generic;
using System.IO;
using System.Reflection;
using System.Text;
using System.Threading;
using System.Threading.Tasks;

namespace Statecast
{
    // The other RPCs are in Api.g.cs. Callbacks run on the caller's context, which in Unity is the main thread.
    public sealed partial class StatecastClient
    {
        internal static readonly TimeSpan RequestTimeout = TimeSpan.FromSeconds(30);
        // New words may wait for the text encoder.
        static readonly TimeSpan RpcTimeout = TimeSpan.FromMinutes(10);
        // The server sends a comment every 15 s.
        static readonly TimeSpan IdleTimeout = TimeSpan.FromSeconds(35);
        static readonly DateTimeOffset Epoch = DateTimeOffset.FromUnixTimeSeconds(0);
        const int InitialRetryDelayMs = 50;
        const int MaxRetryDelayMs = 2000;

        internal readonly Transport Transport;

        /// <param name="fingerprint">The SHA-256 of the one certificate to trust, as the server prints it.</param>
        public StatecastClient(string url = "http://127.0.0.1:8080", string token = null, string fingerprint = null)
        {
            Transport = new Transport(url, token, fingerprint);
        }

        /// <summary>Starts tracking a change in words, such as "open drawer".</summary>
        public Task<WatchState> AddWatch(string stream, string change, CancellationToken cancel = default) =>
            AddWatch(new AddWatchRequest { Stream = stream, Watch = new Watch { Change = change } }, cancel);

        /// <summary>Returns once the watch is done. Throws on a timeout, or when video stops.</summary>
        public async Task<WatchState> WaitFor(
            string stream, string watch, TimeSpan? timeout = null, CancellationToken cancel = default)
        {
            var request = new WaitForStateRequest { Stream = stream, WatchId = watch, Timeout = timeout };
            var reply = await WaitForState(request, cancel);
            if (reply.Outcome == WaitOutcome.Reached) return reply.Watch;
            throw reply.Outcome == WaitOutcome.TimedOut
                ? new StatecastException($"timed out waiting for '{watch}'", "deadline_exceeded")
                : new StatecastException($"video stopped while waiting for '{watch}'", "aborted");
        }

        /// <summary>Asks whether an instruction is done. Check the response's Outcome.</summary>
        /// <param name="lookBack">The media time since the attempt began: 20 s by default, or zero for now.</param>
        public Task<VerifyResponse> Verify(
            string stream, string instruction, TimeSpan? lookBack = null, CancellationToken cancel = default) =>
            Verify(new[] { stream }, instruction, lookBack, cancel);

        /// <summary>Likewise, for several cameras on one scene.</summary>
        public Task<VerifyResponse> Verify(
            IEnumerable<string> streams, string instruction, TimeSpan? lookBack = null,
            CancellationToken cancel = default)
        {
            var request = new VerifyRequest { Instruction = instruction, LookBack = lookBack };
            request.Streams.AddRange(streams);
            return Verify(request, cancel);
        }

        /// <summary>Gives the stream a frame, as bytes and not as base64. Creates the stream if need be.</summary>
        public Task<PushFrameResponse> PushFrame(PushFrameRequest frame, CancellationToken cancel = default)
        {
            var path = Transport.BuildStreamPath(frame.Stream, $"frames?rotation={frame.Rotation}");
            path += $"&return_state={frame.ReturnState}&lock_step={frame.LockStep}";
            var timeout = frame.LockStep ? RpcTimeout : RequestTimeout;
            if (frame.CaptureTime != null)
                path += "&capture_time=" + ProtoJson.FormatSeconds(frame.CaptureTime.Value - Epoch);
            if (frame.Raw != null)
            {
                path += $"&width={frame.Raw.Width}&height={frame.Raw.Height}";
                path += "&format=" + Uri.EscapeDataString(frame.Raw.Format);
                return PostRequest<PushFrameResponse>(path, "application/octet-stream", frame.Raw.Data, timeout, cancel);
            }
            var contentType = frame.Image?.Length > 0 && frame.Image[0] == 0x89 ? "image/png" : "image/jpeg";
            return PostRequest<PushFrameResponse>(path, contentType, frame.Image, timeout, cancel);
        }

        /// <summary>A snapshot, or what follows AfterSequence, then each event once, until the stream is deleted.
        /// It reconnects, and keeps the request's AfterSequence up to date.</summary>
        public async Task Subscribe(
            SubscribeRequest request, Action<StreamEvent> onEvent, Action<bool> onConnected = null,
            CancellationToken cancel = default)
        {
            for (var retryDelayMs = InitialRetryDelayMs; ; retryDelayMs = Math.Min(2 * retryDelayMs, MaxRetryDelayMs))
            {
                var endpoint = $"events?observations={(request.Observations ? 1 : 0)}";
                var path = Transport.BuildStreamPath(request.Stream, endpoint);
                if (request.AfterSequence != null) path += $"&after_sequence={request.AfterSequence}";
                try
                {
                    var isDeleted = await Transport.SendRequest("GET", path, null, null, IdleTimeout, cancel,
                        (_, reader, deadline) =>
                        {
                            retryDelayMs = InitialRetryDelayMs;
                            onConnected?.Invoke(true);
                            return DeliverEvents(reader, deadline, request, onEvent);
                        });
                    if (isDeleted) return;
                }
                catch (StatecastException error) when (!error.IsPermanent && request.AfterSequence != null) { }
                onConnected?.Invoke(false);
                await Task.Delay(retryDelayMs, cancel);
            }
        }

        static async Task<bool> DeliverEvents(
            StreamReader reader, CancellationTokenSource deadline, SubscribeRequest request,
            Action<StreamEvent> onEvent)
        {
            // An event counts only once its blank line has come, because a broken connection may cut one short.
            string data = null;
            string line;
            while ((line = await reader.ReadLineAsync()) != null)
            {
                deadline.Token.ThrowIfCancellationRequested();
                deadline.CancelAfter(IdleTimeout);
                if (line.StartsWith("data:", StringComparison.Ordinal)) data = line.Substring("data:".Length);
                if (line != "" || data == null) continue;
                var streamEvent = ProtoJson.Read<StreamEvent>(data);
                data = null;
                if (streamEvent.Observation == null) request.AfterSequence = streamEvent.Sequence;
                // Wrapped, so that a listener's IOException is not taken for a broken connection.
                try { onEvent(streamEvent); }
                catch (Exception error) { throw new TargetInvocationException(error); }
                var change = streamEvent.StreamChanged;
                if (change?.Status == StreamStatus.Closed && !change.ServerStopping) return true;
            }
            return false;
        }

        Task<T> CallRpc<T>(string method, object request, CancellationToken cancel)
        {
            var timeout = RpcTimeout + ((request as WaitForStateRequest)?.Timeout ?? TimeSpan.Zero).Duration();
            var body = Encoding.UTF8.GetBytes(ProtoJson.Write(request));
            var path = "/statecast.v1.StatecastService/" + method;
            return PostRequest<T>(path, "application/json", body, timeout, cancel);
        }

        Task<T> PostRequest<T>(
            string path, string contentType, byte[] body, TimeSpan timeout, CancellationToken cancel) =>
            Transport.SendRequest("POST", path, contentType, body ?? new byte[0], timeout, cancel,
                async (_, reader, deadline) => ProtoJson.Read<T>(await reader.ReadToEndAsync().ConfigureAwait(false)));
    }
}
