using System;
using System.Collections;
using System.Linq;
using System.Threading;
using System.Threading.Tasks;
using Unity.WebRTC;
using UnityEngine;

namespace Statecast.Samples
{
    /// <summary>Sends the default webcam over WHIP to the stream of the StatecastStream beside it.</summary>
    [RequireComponent(typeof(StatecastStream))]
    public sealed class WebcamPublisher : MonoBehaviour
    {
        const int Width = 1280;
        const int Height = 720;
        const int PlaceholderSize = 16; // What a WebCamTexture reports until its first frame.

        CancellationTokenSource publishCancellation;
        WebCamTexture webcam;
        RenderTexture renderTexture;

        void OnEnable()
        {
            publishCancellation = new CancellationTokenSource();
            StartCoroutine(WebRTC.Update());
            StartCoroutine(StartWebcam());
        }

        void OnDisable()
        {
            StopAllCoroutines();
            publishCancellation.Cancel();
            if (webcam != null) webcam.Stop();
        }

        void Update()
        {
            // The encoder takes only certain texture formats, and a webcam's may not be one.
            if (renderTexture != null && webcam.didUpdateThisFrame) Graphics.Blit(webcam, renderTexture);
        }

        IEnumerator StartWebcam()
        {
            yield return Application.RequestUserAuthorization(UserAuthorization.WebCam);
            webcam = new WebCamTexture(Width, Height);
            webcam.Play();
            yield return new WaitUntil(() => webcam.width > PlaceholderSize);
            var format = WebRTC.GetSupportedRenderTextureFormat(SystemInfo.graphicsDeviceType);
            renderTexture = new RenderTexture(webcam.width, webcam.height, 0, format);
            renderTexture.Create();
            PublishTexture(renderTexture, publishCancellation.Token);
        }

        async void PublishTexture(RenderTexture source, CancellationToken cancel)
        {
            var target = GetComponent<StatecastStream>();
            var rotation = (uint)((webcam.videoRotationAngle + 360) % 360);
            var track = new VideoStreamTrack(source);
            Func<Task> publish = () =>
                target.Client.Publish(target.stream, ice => new Peer(track, ice), rotation, cancel);
            try { await StatecastStream.Persist(publish, cancel); }
            finally
            {
                track.Dispose();
                Destroy(source);
            }
        }

        sealed class Peer : IWhipPeer
        {
            readonly RTCPeerConnection connection;

            public Peer(VideoStreamTrack track, IceServer[] servers)
            {
                var configuration = new RTCConfiguration { iceServers = servers.Select(ConvertIceServer).ToArray() };
                connection = new RTCPeerConnection(ref configuration);
                connection.AddTransceiver(track).Direction = RTCRtpTransceiverDirection.SendOnly;
            }

            public bool Broken => connection.ConnectionState == RTCPeerConnectionState.Failed
                || connection.ConnectionState == RTCPeerConnectionState.Disconnected;

            public async Task<string> Offer()
            {
                var offerOperation = connection.CreateOffer();
                await WaitForOperation(offerOperation);
                var offer = offerOperation.Desc;
                await WaitForOperation(connection.SetLocalDescription(ref offer));
                return offer.sdp;
            }

            public Task Accept(string sdp)
            {
                var answer = new RTCSessionDescription { type = RTCSdpType.Answer, sdp = sdp };
                return WaitForOperation(connection.SetRemoteDescription(ref answer));
            }

            public void Dispose() => connection.Dispose();

            static RTCIceServer ConvertIceServer(IceServer ice) =>
                new RTCIceServer { urls = new[] { ice.Url }, username = ice.Username, credential = ice.Credential };

            static async Task WaitForOperation(AsyncOperationBase operation)
            {
                while (!operation.IsDone) await Task.Yield();
                if (operation.IsError) throw new InvalidOperationException(operation.Error.message);
            }
        }
    }
}
