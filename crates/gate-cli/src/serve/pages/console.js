"use strict";

// A one-time link carries its token after the "#". Signing in still takes a press of the button.
function takeToken() {
  const field = document.getElementById("token");
  if (!location.hash.startsWith("#gate_")) return;
  if (field) {
    field.value = location.hash.slice(1);
    field.labels[0].textContent = "Your link is ready: press Sign in";
  }
  history.replaceState(null, "", location.pathname + location.search);
}

const deadlines = new WeakMap();
const clock = new Intl.DateTimeFormat([], { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit" });

function countDown() {
  for (const pill of document.querySelectorAll("[data-left]")) {
    if (!deadlines.has(pill)) deadlines.set(pill, Date.now() + pill.dataset.left * 1000);
    const left = Math.max(0, Math.round((deadlines.get(pill) - Date.now()) / 1000));
    const minutes = Math.floor(left / 60);
    const short = `${minutes}:${String(left % 60).padStart(2, "0")}`;
    pill.textContent = `${minutes < 60 ? short : `${Math.floor(minutes / 60)} h ${minutes % 60} min`} left`;
    pill.classList.toggle("block", left < 60);
  }
}

function showTimes() {
  for (const time of document.querySelectorAll("time")) time.textContent = clock.format(new Date(time.dateTime));
  countDown();
}

// Only a part that has changed is replaced, and it keeps the focus and any half-written note.
async function refresh() {
  const old = document.querySelector("[data-live]");
  if (!old) return;
  try {
    const response = await fetch(location.href);
    if (response.status === 401) return location.reload();
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.querySelector("[data-live]");
    document.body.classList.toggle("offline", !fresh);
    if (fresh && fresh.dataset.live !== old.dataset.live) {
      const [focused, note] = [document.activeElement.id, old.querySelector("#note")?.value];
      old.replaceWith(fresh);
      if (note && fresh.querySelector("#note")) fresh.querySelector("#note").value = note;
      document.getElementById(focused)?.focus();
      document.title = page.title;
      showTimes();
    }
  } catch {
    document.body.classList.add("offline");
  }
  setTimeout(refresh, document.hidden ? 10000 : 2000);
}

takeToken();
addEventListener("hashchange", takeToken);
showTimes();
setInterval(countDown, 1000);
setTimeout(refresh, 1000);
