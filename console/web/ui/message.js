// Messages: the table of some, and the dialog of one.

import { h } from "../core/dom.js";
import { bytes, moment, plain } from "../core/format.js";
import { href } from "../core/view.js";
import { open } from "./dialog.js";
import { button, card, code, facts, line, when } from "./parts.js";
import { payload, preview } from "./payload.js";
import { run } from "./table.js";

/** @import { Child } from "../core/dom.js" */
/** @import { View } from "../core/view.js" */
/** @import { Column } from "./table.js" */

const MOST_PROPERTIES = 200;
const VALUE_CHARACTERS = 2000;

/** @param {Api.Head} head @returns {[string, Child][]} */
export function headFacts(head) {
  const { headers, ...properties } = head.properties;
  const all = [...Object.entries(properties), ...Object.entries(headers ?? {})]
    .filter(([name]) => name !== "x-key" && name !== "x-tag");
  /** @param {unknown} value */
  const shown = (value) => {
    const text = plain(value);
    return h("bdi", { class: "mono" }, text.slice(0, VALUE_CHARACTERS), text.length > VALUE_CHARACTERS && "…");
  };
  return [
    ["Received", moment(head.time)],
    head.exchange === "amq.topic" ? ["Subject", shown(head.subject)] : ["Routing key", shown(head.routing_key)],
    ["Exchange", head.exchange !== "amq.topic" && (head.exchange || "the default exchange")],
    ["Key", head.key && shown(head.key)],
    ["Tag", head.tag && shown(head.tag)],
    ["QoS", head.qos],
    ...all.slice(0, MOST_PROPERTIES).map(([name, value]) => /** @type {[string, Child]} */ ([name, shown(value)])),
    ["Left out", all.length > MOST_PROPERTIES && `${all.length - MOST_PROPERTIES} more properties`],
  ];
}

/** @param {Api.Message} message */
export function showMessage(message) {
  open(`Message ${message.id}`, (close) => [
    payload(message),
    facts(headFacts(message)),
    h("footer", {}, h("a", { class: "button", href: href("trace", { id: message.id }) }, "Trace"), button("Close", close, "primary")),
  ], "wide");
}

/** @param {Api.Head} head */
export const address = (head) => code(head.exchange === "amq.topic" ? head.subject : head.routing_key);

/** @param {Column<Api.Message>[]} extra @returns {Column<Api.Message>[]} */
const messageColumns = (...extra) => [
  { title: "Id", cell: (it) => h("button", { type: "button", class: "link", onclick: () => showMessage(it) }, it.id) },
  { title: "Received", cell: (it) => when(it.time), minor: true },
  { title: "Subject", cell: address },
  { title: "Key", cell: (it) => line(it.key ?? ""), minor: true },
  ...extra,
  { title: "Body", cell: preview },
  { title: "Size", cell: (it) => bytes(it.payload_bytes), number: true, minor: true },
];

/**
 * A card of the messages at a path. It holds still until it is told to look again.
 * @param {View} view
 * @param {{ title: string, path: string, nothing: string, extra?: Column<Api.Message>[], tools?: Child }} options
 */
export function browser(view, { title, path, nothing, extra = [], tools }) {
  const body = run(view, { path, show: messageColumns(...extra), nothing, everyMs: 0 });
  return card(title, body, [button("Refresh", body.reload), tools]);
}
