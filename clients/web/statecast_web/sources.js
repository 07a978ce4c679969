// A camera or a file, shown in a video element. Each gives {track, label}, and releases the source when `signal` aborts.

const MAX_SIDE_PX = 1280;

export async function openCamera(video, signal, deviceId) {
  if (!navigator.mediaDevices) throw new Error("A browser gives the camera only to pages on HTTPS or localhost.");
  const deviceConstraints = deviceId ? { deviceId: { exact: deviceId } } : { facingMode: "environment" };
  const media = await navigator.mediaDevices.getUserMedia({
    video: { width: MAX_SIDE_PX, height: 720, ...deviceConstraints },
  });
  const [track] = media.getVideoTracks();
  onAbort(signal, () => track.stop());
  await playVideo(video, signal, { srcObject: media, controls: false });
  return { track, label: track.label };
}

export async function openFile(video, signal, file) {
  const src = URL.createObjectURL(file);
  onAbort(signal, () => URL.revokeObjectURL(src));
  await playVideo(video, signal, { src, controls: true }).catch(() => {});
  if (!video.videoWidth) throw new Error(`This browser cannot play ${file.name}. Try \`statecast publish\`.`);
  // Through a canvas, because Safari cannot capture a video element. This also turns phone video upright.
  const canvas = createScaledCanvas(video, MAX_SIDE_PX);
  const context = canvas.getContext("2d", { alpha: false });
  const [track] = canvas.captureStream().getVideoTracks();
  onAbort(signal, () => track.stop());
  const copyFrame = () => {
    if (signal.aborted) return;
    context.drawImage(video, 0, 0, canvas.width, canvas.height);
    video.requestVideoFrameCallback(copyFrame);
  };
  copyFrame();
  return { track, label: file.name };
}

/** A canvas of the video's shape, with even sides. */
export function createScaledCanvas({ videoWidth, videoHeight }, maxSide) {
  const scale = Math.min(1, maxSide / Math.max(videoWidth, videoHeight));
  const [width, height] = [videoWidth, videoHeight].map((side) => 2 * Math.ceil((side * scale) / 2));
  return Object.assign(document.createElement("canvas"), { width, height });
}

export async function listCameras() {
  return (await navigator.mediaDevices.enumerateDevices()).filter(({ kind }) => kind === "videoinput");
}

async function playVideo(video, signal, properties) {
  signal.throwIfAborted();
  onAbort(signal, () => {
    video.removeAttribute("src");
    Object.assign(video, { srcObject: null, hidden: true });
  });
  await Object.assign(video, properties, { hidden: false }).play();
}

function onAbort(signal, release) {
  if (signal.aborted) release();
  else signal.addEventListener("abort", release);
}
