// Bridges to other brokers: how each one fares, and its definition.

import { has } from "../core/account.js";
import { at, change, get } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, readObject } from "../core/format.js";
import { href } from "../core/view.js";
import { ask, remover } from "../ui/dialog.js";
import { amount, badge, button, code, line, muted, when } from "../ui/parts.js";
import { listing } from "../ui/table.js";

/** @import { Field, Values } from "../ui/dialog.js" */
/** @import { View } from "../core/view.js" */
/** @typedef {"out" | "in"} Way */

/** @type {Way[]} */
const WAYS = ["out", "in"];
const TONES = /** @type {const} */ ({ running: "good", connecting: "bad", blocked: "warn", paused: "" });
const SOURCES = { subjects: "Subjects", queue: "A queue", topic: "A topic" };
const TARGETS = { to_queue: "A queue or topic", to_exchange: "An exchange" };
const PREFIXES = { strip_prefix: "prefix to strip", add_prefix: "prefix to add" };
/** The keys that the form has fields for, or that are no part of a definition. */
const KNOWN = new Set([
  "vhost", "name", "id", "owner", "from_file", "status", "remote", "paused", ...Object.keys({ ...SOURCES, ...TARGETS, ...PREFIXES }),
]);

/** @param {Api.Named} bridge */
const pathOf = ({ vhost, name }) => at`bridges/${vhost}/${name}`;

/** Which of some keys a direction has, and its value as text. @param {Record<string, any>} direction @param {object} kinds */
function chosen(direction, kinds) {
  const texts = Object.keys(kinds).map((kind) => [kind, [direction[kind] ?? []].flat().join(", ")]);
  return texts.find(([, text]) => text) ?? ["", ""];
}

/** All of a definition that has no field of its own. @param {object} table @returns {Api.Table} */
function rest(table) {
  const entries = Object.entries(table).filter(([key, value]) => !KNOWN.has(key) && value != null && value !== "");
  const inner = entries.map(([key, value]) => [key, value.constructor === Object ? rest(value) : value]);
  return Object.fromEntries(inner.filter(([, value]) => JSON.stringify(value) !== "{}"));
}

/** @param {Way} way @param {Record<string, any>} old @returns {Field[]} */
function directionFields(way, old) {
  const [[source, from], [target, to]] = [chosen(old, SOURCES), chosen(old, TARGETS)];
  const [title, here, there] = way === "out" ? ["Out", "here", "there"] : ["In", "there", "here"];
  const sources = way === "out" ? SOURCES : { subjects: SOURCES.subjects, queue: SOURCES.queue };
  return [
    { name: `${way}.source`, label: `${title}: reads ${here}`, options: sources, value: source },
    { name: `${way}.from`, label: `${title}: filters or name`, value: from, example: way === "out" ? "sensors/#, alarms/+" : "commands/#" },
    { name: `${way}.target`, label: `${title}: delivers ${there} to`, options: { "": "The subjects", ...TARGETS }, value: target },
    { name: `${way}.to`, label: `${title}: its name`, value: to },
    ...Object.entries(PREFIXES).map(([key, label]) => ({ name: `${way}.${key}`, label: `${title}: ${label}`, value: old[key] })),
  ].map((field) => ({ ...field, half: true }));
}

/** @param {Way} way @param {Values} values @param {unknown} others @param {Api.Direction} old */
function readDirection(way, values, others, old) {
  const [source, from, target, to] = ["source", "from", "target", "to"].map((key) => values[`${way}.${key}`]);
  if (!from) return undefined;
  if (!target !== !to) throw new Error(`${way}: give both the kind of place that it delivers to and its name, or neither`);
  // A filter may hold a comma, so a list that was left alone is not split anew.
  const subjects = from === old.subjects?.join(", ") ? old.subjects : from.split(",").map((it) => it.trim()).filter(Boolean);
  return {
    ...Object(others),
    [source]: source === "subjects" ? subjects : from,
    ...(target && { [target]: to }),
    ...Object.fromEntries(Object.keys(PREFIXES).map((key) => [key, values[`${way}.${key}`] || undefined])),
  };
}

/** @param {View} view @param {Api.Bridge} [old] */
function edit(view, old) {
  ask({
    title: old ? "Change the bridge" : "Add a bridge",
    text: "Out goes to the other broker, and in comes from it. Fill in one or both.",
    verb: old ? "Save" : "Add bridge",
    fields: [
      ...(old ? [] : [{ name: "name", label: "Name", required: true }]),
      {
        name: "remote", label: "Addresses", value: old?.remote.join(" "), required: true,
        example: "mqtts://edge7@a.example mqtts://edge7@b.example", hint: "amqp, amqps, mqtt or mqtts. Several are tried in turn.",
      },
      { name: "password", label: "Password", type: "password", autocomplete: "new-password", example: old && "Kept for addresses that stay" },
      ...WAYS.flatMap((way) => directionFields(way, old?.[way] ?? {})),
      {
        name: "others", label: "Other settings", type: "area", value: old && JSON.stringify(rest(old), null, 2),
        example: '{"mqtt_version": "3.1.1", "out": {"filter": "level > 3"}}',
      },
    ],
    async act(values) {
      const [name, others] = [old?.name ?? values.name, readObject(values.others, "The other settings")];
      /** @type {Api.Bridge[]} */
      const taken = old ? [] : await get(at`bridges/${view.vhost}`);
      if (taken.some((it) => it.name === name)) throw new Error(`there is a bridge “${name}” already`);
      await change("PUT", pathOf({ vhost: view.vhost, name }), {
        paused: old?.paused,
        ...others,
        remote: values.remote.trim().split(/\s+/),
        password: values.password || undefined,
        ...Object.fromEntries(WAYS.map((way) => [way, readDirection(way, values, others[way], old?.[way] ?? {})])),
      });
      return "The bridge is saved.";
    },
  });
}

/** @param {Api.Bridge} bridge */
function pauser(bridge) {
  const [verb, text, done] = bridge.paused
    ? ["Resume", "It connects again, and sends what has waited.", "The bridge is resumed."]
    : ["Pause", "It disconnects, and its messages wait.", "The bridge is paused."];
  const act = () => change("POST", `${pathOf(bridge)}/${verb.toLowerCase()}`, {}).then(() => done);
  return button(verb, () => ask({ title: `${verb} the bridge?`, text: [h("bdi", { class: "subject" }, bridge.name), text], verb, act }));
}

/** @param {Api.Bridge} bridge @param {keyof Api.Progress} figure */
const total = ({ status }, figure) => (status.out?.[figure] ?? 0) + (status.in?.[figure] ?? 0);

/** @param {Api.Bridge} bridge */
function course(bridge) {
  const ways = WAYS.map((way) => bridge[way] && h("div", {}, muted(`${way} `), code(chosen(bridge[way], SOURCES)[1])));
  return h("div", { class: "lines" }, code(bridge.status.remote ?? bridge.remote[0]), ways);
}

/** @param {Api.Bridge} bridge */
function deadLetters(bridge) {
  const dead = total(bridge, "dead_lettered");
  return dead ? h("a", { href: href("topic", { name: `bridge.${bridge.name}.dead` }) }, amount(dead, "bad")) : amount(0);
}

/** @param {Api.Bridge} bridge */
function lastError({ status }) {
  const { last_error: error, state } = status;
  if (!error) return muted("–");
  return h("div", { class: `lines fault ${state === "running" ? "muted" : ""}` }, h("bdi", {}, error.text), h("div", {}, muted(when(error.time))));
}

/** @param {View} view @param {Api.Bridge} bridge */
function actions(view, bridge) {
  if (bridge.from_file) return muted("From a file");
  return has("administrator") && [pauser(bridge), button("Change", () => edit(view, bridge)), remover({
    verb: "Delete bridge", name: bridge.name, path: pathOf(bridge), done: "The bridge is deleted.",
    effect: "It sends no more. Its queue and dead letters stay unless they are empty, and so does all that it has on the other broker.",
  })];
}

/** @type {import("../core/view.js").Page} */
export const bridges = {
  id: "bridges",
  title: "Bridges",
  icon: "M1.5 11h13M4 13.5v-10M12 13.5v-10M1.5 7.5L4 4c1.5 5 6.5 5 8 0l2.5 3.5",
  about: "Links that move messages to and from other brokers. While one is down, its messages wait.",
  needs: "monitoring",
  actions: (view) => has("administrator") && button("Add bridge", () => edit(view), "primary"),
  render(view) {
    /** @type {import("../ui/table.js").Column<Api.Bridge>[]} */
    const show = [
      { title: "Name", cell: (it) => line(it.name), sort: "name" },
      { title: "State", cell: ({ status }) => badge(status.state, TONES[status.state]) },
      { title: "Other broker", cell: course, minor: true },
      { title: "Lag", cell: (it) => amount(total(it, "lag"), "warn"), number: true },
      { title: "Moved", cell: (it) => count(total(it, "forwarded")), number: true, minor: true },
      { title: "Dead", cell: deadLetters, number: true, minor: true },
      { title: "Last error", cell: lastError, minor: true },
      { title: "", cell: (it) => actions(view, it) },
    ];
    const nothing = "There are no bridges. One can drain a RabbitMQ queue, join a Mosquitto, or forward to another BraidMQ.";
    return listing(view, { source: at`bridges/${view.vhost}`, show, nothing });
  },
};
