// Says so when the page has lost its server, and finds the way back. The server sends a beat every
// second or two. Only when the beats stop does the page ask whether the server is still there.

const MISSED_MS = 3000; // without a beat, before the server is asked
const ANSWER_MS = 4000;
const BUSY_MS = 45_000; // a server that answers may be drawing a slow page
const RECONNECT_MS = 10_000; // left to Streamlit's own reconnection, which keeps what was typed

const link = (window.runsitterConnection ??= started());

function started() {
  const state = { beat: null, heard: Date.now(), shown: Date.now(), back: null, asking: false };
  // A hidden tab's timers are slowed, and its beats with them.
  document.addEventListener("visibilitychange", () => (state.shown = Date.now()));
  setInterval(check, 1000);
  return state;
}

async function statusOfServer() {
  try {
    const options = { cache: "no-store", signal: AbortSignal.timeout(ANSWER_MS) };
    return (await fetch("./_runsitter/ping", options)).status;
  } catch {
    return 0;
  }
}

async function check() {
  if (link.asking || document.hidden || Date.now() - link.heard < MISSED_MS) return;
  const heard = link.heard;
  link.asking = true;
  const status = await statusOfServer();
  link.asking = false;
  if (link.heard !== heard) return;
  if (status === 401) return location.reload(); // which shows the form for the token
  if (status !== 204) {
    link.back = null;
    return showStale("The app cannot be reached. The page comes back by itself when it can.");
  }
  const state = document.querySelector(".stApp")?.dataset.testConnectionState;
  if (state && state !== "CONNECTED") {
    link.back ??= Date.now();
    showStale("Connecting again…");
    if (Date.now() - link.back > RECONNECT_MS) location.reload();
  } else if (Date.now() - Math.max(link.heard, link.shown) > BUSY_MS) {
    showStale("The app is busy.");
  }
}

function showStale(why) {
  const since = new Date(link.heard);
  const today = since.toDateString() === new Date().toDateString();
  const when = today ? since.toLocaleTimeString() : since.toLocaleString();
  let notice = document.querySelector(".stale-notice");
  if (!notice) {
    notice = Object.assign(document.createElement("div"), { className: "stale-notice" });
    notice.role = "alert";
    document.body.append(notice);
    // A class, since `body:has(…)` would be checked again for every element that a chart draws.
    document.body.classList.add("stale");
  }
  const text = `This page is stale: nothing on it has been updated since ${when}. ${why}`;
  if (notice.textContent !== text) notice.textContent = text;
}

export default function ({ data }) {
  if (data === link.beat) return;
  Object.assign(link, { beat: data, heard: Date.now(), back: null });
  document.querySelector(".stale-notice")?.remove();
  document.body.classList.remove("stale");
}
