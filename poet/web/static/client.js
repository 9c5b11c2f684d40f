// Requests to the server that sent the page.
//
// The browser asks for the server's token as a password, and then sends it with every request, those of <img> and
// <video> too. No script ever holds it.

import { language, translateMessage, translator } from "./i18n.js";

const OFFLINE = 0;
const BUSY = 503;
const RETRY_MILLISECONDS = 1500;

const STATUS_PHRASES = {
  [OFFLINE]: ["The server cannot be reached.", "无法连接服务器。"],
  401: ["Reload the page, and give the server's token as the password.", "请刷新页面，并在密码栏输入服务器的令牌。"],
  403: ["The server does not answer at this address.", "服务器不接受来自此地址的请求。"],
  404: ["The server does not have that.", "服务器上没有这项内容。"],
  409: ["Someone else has changed this meanwhile.", "其他人已经修改了这项内容。"],
  413: ["That is more than this server takes.", "文件超出服务器的限制。"],
  422: ["The server cannot use this input.", "服务器无法处理这些内容，请检查后重试。"],
  502: ["The model's chat server does not answer.", "模型所用的对话服务没有响应。"],
  [BUSY]: ["The server is busy.", "服务器正忙。"],
  other: ["The server met an error.", "服务器出错了。"],
};
const t = translator(STATUS_PHRASES);

/** A refusal, with its `status` and its JSON `body`. The status is 0 if there was no answer. */
export class RequestError extends Error {
  constructor(status, body = {}) {
    super(typeof body.detail === "string" ? body.detail : "");
    this.status = status;
    this.body = body;
  }

  /** Whether the same request may succeed later. */
  get isTemporary() {
    return this.status === OFFLINE || this.status === BUSY;
  }

  /** What to tell the user, in the present language. */
  get text() {
    const translated = translateMessage(this.message);
    const isReadable = language === "en" || /\p{Script=Han}/u.test(translated.split(": ").at(-1));
    if (translated && isReadable && this.status !== 401) return translated;
    return t(this.status in STATUS_PHRASES ? this.status : "other");
  }
}

/** Return the address of one of the server's paths. */
export function serverUrl(path) {
  const url = new URL(path.replace(/^\//, ""), new URL("..", import.meta.url));
  url.username = url.password = ""; // fetch refuses an address that holds the token
  return url;
}

/**
 * Return the JSON of a reply, or throw a RequestError.
 *   await request("/aspects", { json: { text } });
 * With `json`, or a `body` such as FormData, the method is POST unless another is given. Other options go to fetch.
 */
export async function request(path, { json, ...options } = {}) {
  if (json !== undefined) {
    options.body = JSON.stringify(json);
    options.headers = { "Content-Type": "application/json", ...options.headers };
  }
  options.method ??= options.body ? "POST" : "GET";

  let response, text;
  try {
    response = await fetch(serverUrl(path), options);
    text = await response.text();
  } catch {
    options.signal?.throwIfAborted();
    throw new RequestError(OFFLINE);
  }
  const isJson = response.headers.get("Content-Type")?.includes("json");
  const body = isJson && text ? JSON.parse(text) : undefined;
  if (!response.ok) throw new RequestError(response.status, body);
  return body;
}

/** Call `send` until the server is reachable and has room. `onWait` gets each error. It must be safe to repeat. */
export async function retrying(send, onWait = () => {}) {
  for (;;) {
    try {
      return await send();
    } catch (error) {
      if (!error.isTemporary) throw error;
      onWait(error);
      await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
    }
  }
}
