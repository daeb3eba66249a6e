// Signing in, the two views, and keeping the open one fresh.

import { ask, isSignedIn, signIn, signOut } from "./api.js";
import { showCollections } from "./collections.js";
import { byId } from "./dom.js";
import { showPlant } from "./fleet.js";

const VIEWS = {
  plant: { show: showPlant, everyMs: 1000 },
  collections: { show: showCollections, everyMs: 10_000 },
};
const PARTING_WORDS = "entail.reason";

function complain(message) {
  byId("trouble").textContent = message;
  byId("trouble").hidden = !message;
}

/** A new page holds nothing that the token had read. */
function leave(reason) {
  signOut();
  sessionStorage.setItem(PARTING_WORDS, reason);
  location.reload();
}

let seesPlant;

async function refresh() {
  // A token that is limited to collections is refused the plant.
  seesPlant ??= await ask("fleet").then(
    () => true,
    (error) => (error.status === 403 ? false : Promise.reject(error)),
  );
  const open = seesPlant && location.hash !== "#collections" ? "plant" : "collections";
  document.querySelector("nav").hidden = !seesPlant;
  for (const name of Object.keys(VIEWS)) {
    byId(name).hidden = name !== open;
    document.querySelector(`nav [href="#${name}"]`).setAttribute("aria-current", name === open);
  }
  await VIEWS[open].show();
  return VIEWS[open].everyMs;
}

async function watch() {
  byId("sign-in").hidden = true;
  byId("sign-out").hidden = false;
  let wake;
  for (const event of ["hashchange", "refresh", "visibilitychange"]) addEventListener(event, () => wake());
  byId("period").addEventListener("change", () => wake());
  for (;;) {
    const woken = new Promise((resolve) => (wake = resolve));
    let pauseMs = 2000;
    try {
      if (!document.hidden) pauseMs = await refresh();
      complain("");
    } catch (error) {
      if (error.status === 401) return leave(error.message);
      complain(error.message);
    }
    await Promise.race([woken, new Promise((resolve) => setTimeout(resolve, pauseMs))]);
  }
}

function enter(text) {
  byId("sign-in").reset();
  try {
    signIn(text);
    watch();
  } catch (error) {
    complain(error.message);
  }
}

byId("sign-out").addEventListener("click", () => leave(""));
byId("token-file").addEventListener("change", async ({ target }) =>
  enter(await target.files[0].slice(0, 65_536).text()),
);
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  enter(byId("token").value);
});

complain(sessionStorage.getItem(PARTING_WORDS));
sessionStorage.removeItem(PARTING_WORDS);
if (isSignedIn()) watch();
else byId("sign-in").hidden = false;
