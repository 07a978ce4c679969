// The shapes of the few Unity classes that the package uses. Only UnityEvent and Debug do anything.
using System;
using System.Collections;

namespace UnityEngine
{
    public class MonoBehaviour
    {
        public T GetComponent<T>() => default(T);
        public void StartCoroutine(IEnumerator routine) { }
        public void StopAllCoroutines() { }
        public static void Destroy(object target) { }
    }

    public class TooltipAttribute : Attribute { public TooltipAttribute(string text) { } }
    public class RequireComponent : Attribute { public RequireComponent(Type type) { } }
    public static class Debug { public static void LogWarning(object text) => Console.WriteLine("warning"); }
    public class WaitUntil { public WaitUntil(Func<bool> condition) { } }
    public enum UserAuthorization { WebCam }
    public static class Application { public static object RequestUserAuthorization(UserAuthorization use) => null; }
    public static class SystemInfo { public static int graphicsDeviceType; }
    public static class Graphics { public static void Blit(Texture source, RenderTexture target) { } }
    public class Texture { public int width, height; }

    public class RenderTexture : Texture
    {
        public RenderTexture(int width, int height, int depth, int format) { }
        public void Create() { }
    }

    public class WebCamTexture : Texture
    {
        public bool didUpdateThisFrame;
        public int videoRotationAngle;
        public WebCamTexture(int width, int height) { }
        public void Play() { }
        public void Stop() { }
    }

    namespace Events
    {
        public class UnityEvent<T>
        {
            Action<T> listeners;
            public void AddListener(Action<T> listener) => listeners += listener;
            public void Invoke(T value) => listeners?.Invoke(value);
        }
    }
}

namespace Unity.WebRTC
{
    public static class WebRTC
    {
        public static IEnumerator Update() => null;
        public static int GetSupportedRenderTextureFormat(int device) => 0;
    }

    public enum RTCSdpType { Answer }
    public enum RTCRtpTransceiverDirection { SendOnly }
    public enum RTCPeerConnectionState { Disconnected, Failed }
    public struct RTCError { public string message; }
    public struct RTCIceServer { public string[] urls; public string username, credential; }
    public struct RTCConfiguration { public RTCIceServer[] iceServers; }
    public struct RTCSessionDescription { public RTCSdpType type; public string sdp; }
    public class RTCRtpTransceiver { public RTCRtpTransceiverDirection Direction; }
    public class AsyncOperationBase { public bool IsDone, IsError; public RTCError Error; }
    public class RTCSessionDescriptionAsyncOperation : AsyncOperationBase { public RTCSessionDescription Desc; }

    public class VideoStreamTrack
    {
        public VideoStreamTrack(UnityEngine.Texture source) { }
        public void Dispose() { }
    }

    public class RTCPeerConnection
    {
        public RTCPeerConnectionState ConnectionState;
        public RTCPeerConnection(ref RTCConfiguration configuration) { }
        public RTCRtpTransceiver AddTransceiver(VideoStreamTrack track) => null;
        public RTCSessionDescriptionAsyncOperation CreateOffer() => null;
        public AsyncOperationBase SetLocalDescription(ref RTCSessionDescription description) => null;
        public AsyncOperationBase SetRemoteDescription(ref RTCSessionDescription description) => null;
        public void Dispose() { }
    }
}
