using System;
using System.Collections.Generic;
using System.IO;
using System.Net;
using System.Security.Cryptography;
using System.Security.Cryptography.X509Certificates;
using System.Text.RegularExpressions;
using System.Threading;
using System.Threading.Tasks;

namespace Statecast
{
    /// <summary>HTTP with a token and a pinned certificate. Mono's HttpClient cannot pin.</summary>
    sealed class Transport
    {
        // With the default of two, a subscription and a wait would block every other call.
        const int MaxConnectionCount = 64;

        readonly Uri server;
        readonly string token;
        readonly string fingerprint;

        public Transport(string url, string token, string fingerprint)
        {
            this.token = (token ?? "").Trim();
            this.fingerprint = Regex.Replace(fingerprint ?? "", @"[\s:]", "").ToUpperInvariant();
            if (!Uri.TryCreate(url, UriKind.Absolute, out server) || !Regex.IsMatch(server.Scheme, "^https?$"))
                throw new ArgumentException($"'{url}' is not a URL such as http://127.0.0.1:8080");
            if (!Regex.IsMatch(this.token, "^[ -~]*$"))
                throw new ArgumentException("a token is printable ASCII, on one line");
            if (!Regex.IsMatch(this.fingerprint, "^([0-9A-F]{64})?$"))
                throw new ArgumentException("a SHA-256 fingerprint is 64 hexadecimal digits");
            if (server.Scheme == "http" && this.fingerprint != "")
                throw new ArgumentException("a fingerprint needs an https URL");
            if (server.Scheme == "http" && this.token != "" && !server.IsLoopback)
                throw new ArgumentException($"the token would travel to {server.Host} in the clear; use https");
        }

        public static string BuildStreamPath(string stream, string endpoint)
        {
            // A URL cannot hold these as a segment, however they are escaped.
            if (Regex.IsMatch(stream, @"^\.{0,2}$|/"))
                throw new StatecastException($"'{stream}' cannot name a stream", "invalid_argument", 400);
            return $"/v1/streams/{Uri.EscapeDataString(stream)}/{endpoint}";
        }

        /// <summary>Makes a request, and gives the open response to `read`, which may extend the deadline.</summary>
        public async Task<T> SendRequest<T>(
            string method, string path, string contentType, byte[] body, TimeSpan timeout, CancellationToken cancel,
            Func<WebHeaderCollection, StreamReader, CancellationTokenSource, Task<T>> read)
        {
            var request = CreateRequest(method, path);
            var hasWrongFingerprint = false;
            if (fingerprint != "")
                request.ServerCertificateValidationCallback = (sender, certificate, chain, errors) =>
                {
                    hasWrongFingerprint = ComputeFingerprint(certificate) != fingerprint;
                    return !hasWrongFingerprint;
                };
            using (var deadline = CancellationTokenSource.CreateLinkedTokenSource(cancel))
            using (deadline.Token.Register(request.Abort))
            {
                deadline.CancelAfter(timeout);
                try
                {
                    if (body != null) await WriteBody(request, contentType, body);
                    using (var response = await request.GetResponseAsync())
                    using (var reader = new StreamReader(response.GetResponseStream()))
                        return await read(response.Headers, reader, deadline);
                }
                catch (Exception error) when (error is WebException || error is IOException
                    || error is ObjectDisposedException || error is OperationCanceledException)
                {
                    cancel.ThrowIfCancellationRequested();
                    if (deadline.IsCancellationRequested)
                        throw new StatecastException($"{server} did not answer in time", "deadline_exceeded");
                    if (hasWrongFingerprint)
                        throw new StatecastException($"{server} has another fingerprint", "unauthenticated");
                    throw await TranslateError(error);
                }
            }
        }

        HttpWebRequest CreateRequest(string method, string path)
        {
            var request = WebRequest.CreateHttp(new Uri(server, path));
            request.Method = method;
            request.Proxy = null;
            request.AllowAutoRedirect = false;
            request.ConnectionGroupName = "statecast" + fingerprint; // Never reuse a connection of another pin.
            request.ServicePoint.ConnectionLimit = MaxConnectionCount;
            request.ServicePoint.Expect100Continue = false;
            request.ServicePoint.UseNagleAlgorithm = false;
            if (token != "") request.Headers[HttpRequestHeader.Authorization] = "Bearer " + token;
            return request;
        }

        static async Task WriteBody(HttpWebRequest request, string contentType, byte[] body)
        {
            request.ContentType = contentType;
            request.ContentLength = body.Length;
            using (var stream = await request.GetRequestStreamAsync().ConfigureAwait(false))
                await stream.WriteAsync(body, 0, body.Length).ConfigureAwait(false);
        }

        static string ComputeFingerprint(X509Certificate certificate)
        {
            using (var sha = SHA256.Create())
                return BitConverter.ToString(sha.ComputeHash(certificate.GetRawCertData())).Replace("-", "");
        }

        async Task<StatecastException> TranslateError(Exception error)
        {
            var response = (error as WebException)?.Response as HttpWebResponse;
            if (response == null)
            {
                var cause = error.GetBaseException().Message.Split('\n')[0];
                var message = $"no Statecast server answers at {server} ({cause})";
                return new StatecastException(message, "unavailable", 0, error);
            }
            var status = (int)response.StatusCode;
            using (response)
            using (var reader = new StreamReader(response.GetResponseStream()))
            {
                try
                {
                    var body = ProtoJson.Read<Dictionary<string, object>>(await reader.ReadToEndAsync());
                    return new StatecastException((string)body["message"], (string)body["code"], status);
                }
                catch (Exception) // A proxy's error body may not be JSON.
                {
                    return new StatecastException($"{server} answered HTTP {status}", "unknown", status);
                }
            }
        }
    }
}
