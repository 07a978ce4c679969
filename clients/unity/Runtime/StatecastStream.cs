using System;
using System.Threading;
using System.Threading.Tasks;
using UnityEngine;
using UnityEngine.Events;

namespace Statecast
{
    /// <summary>Follows one stream while enabled, and raises its events on the main thread.</summary>
    public sealed class StatecastStream : MonoBehaviour
    {
        const int RetryDelayMs = 2000;

        public string url = "http://127.0.0.1:8080";
        [Tooltip("Whatever is typed here ships in the build. Prefer to set it from a script, before enabling.")]
        public string token = "";
        [Tooltip("The SHA-256 fingerprint that the server prints.")]
        public string fingerprint = "";
        public string stream = "headset";
        [Tooltip("Changes in words, such as \"open drawer\".")]
        public string[] watches = { };
        [Tooltip("Also raise an event for each analysed frame, with each object's region.")]
        public bool observations;

        public UnityEvent<StreamEvent> onEvent = new UnityEvent<StreamEvent>();
        [Tooltip("A change was seen to be completed.")]
        public UnityEvent<WatchState> onCompleted = new UnityEvent<WatchState>();

        CancellationTokenSource subscriptionCancellation;

        /// <summary>For every other call. Set when the component is enabled.</summary>
        public StatecastClient Client { get; private set; }

        public bool Connected { get; private set; }

        async void OnEnable()
        {
            subscriptionCancellation = new CancellationTokenSource();
            var cancel = subscriptionCancellation.Token;
            Client = new StatecastClient(url, token, fingerprint);
            var request = new SubscribeRequest { Stream = stream, Observations = observations };
            Action<StreamEvent> raiseEvent = streamEvent => RaiseEvent(streamEvent, cancel);
            Action<bool> setConnected = isConnected => Connected = isConnected;
            try { await Persist(() => Client.Subscribe(request, raiseEvent, setConnected, cancel), cancel); }
            finally
            {
                // After a cancellation, a later OnEnable may already own this property.
                if (!cancel.IsCancellationRequested) Connected = false;
            }
        }

        void OnDisable()
        {
            subscriptionCancellation.Cancel();
            Connected = false;
        }

        // Being async void, a listener that throws is logged by Unity and does not end the subscription.
        async void RaiseEvent(StreamEvent streamEvent, CancellationToken cancel)
        {
            // A server that keeps no state loses its watches at a restart. Adding one again changes nothing.
            var addWatchesTask = Task.CompletedTask;
            if (streamEvent.Snapshot != null) addWatchesTask = Persist(() => AddWatches(cancel), cancel);
            onEvent.Invoke(streamEvent);
            var watch = streamEvent.StateChanged;
            if (watch?.Phase == Phase.End && watch.Witnessed) onCompleted.Invoke(watch);
            await addWatchesTask;
        }

        async Task AddWatches(CancellationToken cancel)
        {
            foreach (var change in watches) await Client.AddWatch(stream, change, cancel);
        }

        /// <summary>Retries `work` until it completes or fails with a permanent error.</summary>
        public static async Task Persist(Func<Task> work, CancellationToken cancel)
        {
            try
            {
                for (var hasWarned = false; ; hasWarned = true)
                {
                    try
                    {
                        await work();
                        return;
                    }
                    catch (StatecastException error) when (!error.IsPermanent)
                    {
                        if (!hasWarned) Debug.LogWarning($"Statecast will keep trying: {error.Message}");
                    }
                    await Task.Delay(RetryDelayMs, cancel);
                }
            }
            catch (OperationCanceledException) { }
        }
    }
}
