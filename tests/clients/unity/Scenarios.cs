// Usage: Scenarios.exe SCENARIO URL [ARGUMENT]... Each prints its results, which test_unity.py checks.
using System;
using System.Collections.Concurrent;
using System.Globalization;
using System.Linq;
using System.Reflection;
using System.Text;
using System.Threading;
using System.Threading.Tasks;
using Statecast;
using static System.Console;

static partial class Scenarios
{
    const BindingFlags NonPublicMembers = BindingFlags.NonPublic | BindingFlags.Static | BindingFlags.Instance;

    /// <summary>Runs everything on one thread, as Unity does.</summary>
    sealed class MainThreadContext : SynchronizationContext
    {
        public readonly BlockingCollection<Action> Work = new BlockingCollection<Action>();
        public override void Post(SendOrPostCallback callback, object state) => Work.Add(() => callback(state));
    }

    static void Main(string[] arguments)
    {
        CultureInfo.CurrentCulture = new CultureInfo("de-DE"); // It writes 0,5.
        OutputEncoding = new UTF8Encoding(false);
        var main = new MainThreadContext();
        SynchronizationContext.SetSynchronizationContext(main);
        var scenario = typeof(Scenarios).GetMethod(arguments[0], NonPublicMembers);
        var task = (Task)scenario.Invoke(null, arguments.Skip(1).ToArray());
        task.ContinueWith(_ => main.Work.Add(() => { }));
        while (!task.IsCompleted) main.Work.Take()();
        task.GetAwaiter().GetResult();
    }

    static async Task PrintOutcome(Func<Task> work)
    {
        try
        {
            await work();
            WriteLine("ok");
        }
        catch (StatecastException error) { WriteLine(error.Code); }
        catch (Exception error) { WriteLine(error.GetType().Name); }
    }

    static async Task Calls(string url, string stream, string png)
    {
        var client = new StatecastClient(url);
        await PrintOutcome(() => client.GetState(new GetStateRequest { Stream = stream }));
        var watch = new Watch { Id = "2030-01-01T00:00:00Z", Change = "open drawer" };
        await client.AddWatch(new AddWatchRequest { Stream = stream, Watch = watch });
        await PrintOutcome(() => client.WaitFor(stream, watch.Id, TimeSpan.FromSeconds(0.05)));
        await PrintOutcome(() => client.WaitFor(stream, watch.Id, cancel: new CancellationTokenSource(50).Token));
        await PrintOutcome(() => client.Subscribe(
            new SubscribeRequest { Stream = stream }, _ => { }, cancel: new CancellationTokenSource(200).Token));
        var captureTime = new DateTimeOffset(2030, 1, 1, 1, 0, 0, 125, TimeSpan.FromHours(1));
        foreach (var grey in new[] { 75, 125, 175 }.SelectMany(level => Enumerable.Repeat((byte)level, 6)))
        {
            captureTime += TimeSpan.FromSeconds(0.25);
            var frame = new PushFrameRequest { Stream = stream, CaptureTime = captureTime, LockStep = true };
            var pixels = Enumerable.Repeat(grey, 32 * 16).ToArray();
            if (grey == 125) frame.Image = Convert.FromBase64String(png);
            else frame.Raw = new RawImage { Width = 32, Height = 16, Format = "gray", Data = pixels };
            if ((await client.PushFrame(frame)).State == null) throw new Exception("the reply has no state");
        }
        var procedure = Encoding.UTF8.GetBytes("name: Thé\nsteps: [fill kettle]");
        await client.SetProcedure(new SetProcedureRequest { Stream = stream, Procedure = procedure });
        await client.ReportAction(new ReportActionRequest { Stream = stream, Verb = "wave", Kind = Kind.None });
        WriteLine(ProtoJson.Write(await client.GetState(new GetStateRequest { Stream = stream })));
    }

    static async Task Verify(string url)
    {
        var client = new StatecastClient(url);
        var responses = new[]
        {
            await client.Verify("kitchen", "open drawer"),
            await client.Verify(new[] { "kitchen", "empty" }, "open drawer", TimeSpan.Zero),
        };
        foreach (var response in responses)
            WriteLine($"{response.Outcome} {response.Confidence > 0.9} {response.Streams.Last().ReasonCode}");
    }

    static Task List(string url, string token, string fingerprint) =>
        PrintOutcome(() => new StatecastClient(url, token, fingerprint).ListStreams(new ListStreamsRequest()));

    static async Task Component(string url)
    {
        var thread = Thread.CurrentThread;
        var deleted = new TaskCompletionSource<bool>();
        var component = new StatecastStream { url = url, stream = "kitchen", watches = new[] { "open drawer" } };
        component.onCompleted.AddListener(watch => WriteLine($"completed {watch.Change}"));
        component.onEvent.AddListener(streamEvent =>
        {
            WriteLine(Thread.CurrentThread == thread ? ProtoJson.Write(streamEvent) : "off the main thread");
            var change = streamEvent.StreamChanged;
            if (change?.Status == StreamStatus.Closed && !change.ServerStopping) deleted.SetResult(true);
        });
        typeof(StatecastStream).GetMethod("OnEnable", NonPublicMembers).Invoke(component, null);
        await deleted.Task;
        while (component.Connected) await Task.Delay(10);
        typeof(StatecastStream).GetMethod("OnDisable", NonPublicMembers).Invoke(component, null);
    }

    sealed class FakePeer : IWhipPeer
    {
        public string Sdp;
        public bool Broken => false;
        public Task<string> Offer() => Task.FromResult(Sdp);
        public Task Accept(string answer) =>
            Task.Run(() => WriteLine(answer.Contains("a=recvonly") ? "answered" : answer));
        public void Dispose() => WriteLine("disposed");
    }

    static Task Publish(string url, string offer) =>
        PrintOutcome(() => new StatecastClient(url).Publish("kitchen", _ => new FakePeer { Sdp = offer }));

    static Task Links(string links) => Task.Run(() => WriteLine(ProtoJson.Write(IceServer.FromLinks(links))));
}
