// The planner's API, and the token that this tab shows to it.

const KEY = "entail.token";

export const isSignedIn = () => sessionStorage.getItem(KEY) !== null;

export const signOut = () => sessionStorage.removeItem(KEY);

/** As in a token's file, the text may be wrapped or quoted, and a # starts a comment. */
export function signIn(text) {
  const token = text.replace(/#.*|[^!-~]/g, "").match(/entail_[0-9a-fA-F]{64}/);
  if (!token) throw new Error("That is not a token: one is entail_ and then 64 hexadecimal digits.");
  sessionStorage.setItem(KEY, token[0]);
}

/** GETs a route, or POSTs a verb's request. A refusal is thrown, with its `status`. */
export async function ask(route, request) {
  const response = await fetch(`../v1/${route}`, {
    method: request ? "POST" : "GET",
    headers: { authorization: `Bearer ${sessionStorage.getItem(KEY)}` },
    body: request && JSON.stringify(request),
    cache: "no-store",
    signal: AbortSignal.timeout(60_000),
  }).catch(() => {
    throw new Error("The planner does not answer. What is shown is as last heard.");
  });
  if (response.ok) return response.json();
  const refusal = await response.json().catch(() => ({ error: response.statusText }));
  throw Object.assign(new Error(`Refused: ${refusal.error}.`), { status: response.status });
}

const answers = new Map();

/** For a verb that reads much of the catalogue: its answer serves for half a minute. */
export async function askSeldom(verb) {
  if (!(answers.get(verb)?.until > Date.now())) {
    answers.set(verb, { reply: await ask(verb, {}), until: Date.now() + 30_000 });
  }
  return answers.get(verb).reply;
}
