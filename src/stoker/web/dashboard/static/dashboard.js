// Every page works without this. It adds live updates, the outage banner, the choice of theme and the "/" key.
"use strict";

const SLOW = 4000;
const RETRY = 2000;
const root = document.documentElement;

function remembered(action) {
  try {
    return action(localStorage);
  } catch {
    return null; // storage is blocked
  }
}

function switchTheme() {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  remembered((storage) => storage.setItem("stoker-theme", root.dataset.theme));
}

// Changes only what differs, so that focus, scrolling, open tracebacks and half-typed fields stay as they are.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (!(old instanceof Element)) return void (old.nodeValue = fresh.nodeValue);
  if (old.matches("details") && old.className === fresh.className) fresh.open = old.open;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const had = [...old.childNodes];
  const wanted = [...fresh.childNodes];
  wanted.forEach((child, place) => (had[place] ? morph(had[place], child) : old.append(child)));
  had.slice(wanted.length).forEach((child) => child.remove());
}

function showOutage(text) {
  const banner = document.getElementById("outage");
  banner.hidden = !text;
  const words = text && `${text} What you see may be out of date.`;
  if (banner.textContent !== words) banner.textContent = words;
}

function isInUse() {
  return document.querySelector(":popover-open") || !getSelection().isCollapsed;
}

async function refresh(main) {
  const slow = setTimeout(showOutage, SLOW, "The store or the server is not answering.");
  try {
    const reply = await fetch(main.dataset.here, { headers: { accept: "text/html" }, redirect: "manual" });
    if (reply.type === "opaqueredirect" || reply.status === 401) return location.reload();
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    const fresh = page.getElementById("main");
    if (!fresh) return showOutage(`The server answered with status ${reply.status}.`);
    if (reply.status === 503 && !main.querySelector("#reason")) {
      return showOutage(`The store is not answering: ${page.getElementById("reason").textContent}`);
    }
    showOutage("");
    if (isInUse()) return;
    document.title = page.title;
    morph(main, fresh);
  } catch {
    showOutage("The server is not answering.");
  } finally {
    clearTimeout(slow);
  }
}

async function keepFresh(main) {
  while (main.dataset.refresh) {
    const isCutOff = !document.getElementById("outage").hidden;
    await new Promise((wake) => setTimeout(wake, isCutOff ? RETRY : Number(main.dataset.refresh)));
    if (!document.hidden) await refresh(main);
  }
}

const theme = remembered((storage) => storage.getItem("stoker-theme"));
if (theme) root.dataset.theme = theme;

addEventListener("DOMContentLoaded", () => {
  const main = document.getElementById("main");
  // So that a reload neither repeats a notice nor sends a form again.
  history.replaceState(null, "", main.dataset.here);
  document.querySelector("[data-switch-theme]")?.addEventListener("click", switchTheme);
  keepFresh(main);
});

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.closest("input, textarea, select")) return;
  event.preventDefault();
  (document.querySelector("main [type=search]") ?? document.querySelector("[type=search]"))?.focus();
});
