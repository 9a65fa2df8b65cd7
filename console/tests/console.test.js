// The console in a browser, on the demo's broker. The tests share one tab, and run in order.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync, readdirSync, rmSync } from "node:fs";
import { connect } from "node:net";
import { after, afterEach, before, test } from "node:test";
import { launchBrowser, openTab, startDemo, visit } from "./rig.js";

/** Markup, in a name that every kind of thing may have. */
const HOSTILE = `<img src=x onerror=alert(1)>"'&amp;%41?`;
/** The demo's first order has an expired card, and a reminder. */
const ORDER = "order-1001";

let demo, browser, page;
const faults = [];

const button = (name, within = page) => within.getByRole("button", { name, exact: true });
const dialog = () => page.getByRole("dialog");
const row = (text) => page.getByRole("row").filter({ hasText: text });
const shows = (text) => page.getByText(text).first().waitFor();
const publish = (exchange, message) => demo.api("POST", `exchanges/%2F/${exchange}/publish`, message);

/** Takes the browser's own note of a refusal that the test has asked for. */
function expectRefusals(status) {
  const others = faults.filter((fault) => !fault.includes(`status of ${status}`));
  faults.splice(0, faults.length, ...others);
}

async function logIn(user, password) {
  await page.getByLabel("User").fill(user);
  await page.getByLabel("Password").fill(password);
  await page.keyboard.press("Enter");
}

before(async () => {
  demo = await startDemo();
  browser = await launchBrowser();
  page = await openTab(browser, demo.origin, faults);
  await demo.until("groups/%2F/orders/billing", (group) => group.dead_letters > 0);
  await demo.until("transactions/%2F", ({ items }) => items.some(({ id }) => id === "checkout-1009"));
});

afterEach(() => assert.deepEqual(faults.splice(0), []));

after(async () => {
  await browser?.close();
  await demo?.stop();
  if (demo) rmSync(demo.folder, { recursive: true });
});

test("a login outlasts a reload, and leaves no password in the browser", async () => {
  await page.goto(demo.origin);
  await logIn("demo", "wrong");
  await shows("password is wrong");
  await logIn("demo", demo.told.Password);
  await shows("Longest queues");
  expectRefusals(401);
  await page.reload();
  await shows("Messages a second");
  const kept = await page.evaluate(() => JSON.stringify([{ ...localStorage }, { ...sessionStorage }, document.cookie]));
  for (const secret of [demo.told.Password, btoa(`demo:${demo.told.Password}`)]) assert.ok(!kept.includes(secret));
});

test("a message is found by its key, by keyboard, and its trace leads to its dead letter", async () => {
  await page.keyboard.press("/");
  await page.keyboard.type(ORDER);
  await page.keyboard.press("Enter");
  await row("orders/paid").first().getByRole("link").press("Enter");
  const steps = page.getByRole("listitem");
  await steps.filter({ hasText: "Published" }).getByText("gRPC").waitFor();
  await steps.filter({ hasText: "Group shipping" }).getByText("settled").waitFor();
  await button("Send all back", steps.filter({ hasText: "Dead letters of" })).waitFor();
  await steps.filter({ hasText: "Dead letters of" }).getByRole("link", { name: "billing" }).click();
  await row(ORDER).getByText("Rejected").waitFor();
});

test("a dead letter is sent back", async () => {
  // Paused, the group cannot reject it again.
  await demo.api("PUT", "groups/%2F/orders/billing", { paused: true });
  await visit(page, "dead-letters-of", { topic: "orders", name: "billing" });
  await button("Send back").click();
  await dialog().getByLabel("How many").fill("1");
  await button("Send back", dialog()).click();
  await shows("1 dead letter sent back");
  await row(ORDER).waitFor({ state: "detached" });
  const { items } = await demo.api("GET", "groups/%2F/orders/billing/dead-letters");
  assert.ok(items.every(({ key }) => key !== ORDER));
});

test("a timer is cancelled, but only once that is confirmed", async () => {
  const isWaiting = async () => (await demo.api("GET", "timers/%2F")).items.some(({ key }) => key === ORDER);
  await visit(page, "timers");
  await button("Cancel", row(ORDER)).click();
  await page.keyboard.press("Enter");
  await dialog().waitFor({ state: "detached" });
  assert.ok(await isWaiting());
  await button("Cancel", row(ORDER)).click();
  await button("Cancel timer", dialog()).click();
  await row(ORDER).waitFor({ state: "detached" });
  assert.ok(!(await isWaiting()));
});

test("a transaction is committed", async () => {
  await visit(page, "transactions");
  await button("Commit", row("checkout-1004")).click();
  await button("Commit", dialog()).click();
  await row("checkout-1004").waitFor({ state: "detached" });
  assert.equal((await demo.api("GET", "topics/%2F/orders/messages?key=order-1004")).items.length, 1);
});

test("a published value shows in the tree of subjects", async () => {
  await visit(page, "subjects");
  await button("Publish").click();
  await dialog().getByLabel("Name").fill("attic/v1.2");
  await dialog().getByLabel("Body").fill('{"id":12345678901234567890}');
  await dialog().getByLabel("Retain").check();
  await button("Publish", dialog()).click();
  await row("v1.2").getByRole("button").first().click();
  assert.equal(await dialog().locator("pre").textContent(), '{\n  "id": 12345678901234567890\n}');
});

test("a table is searched, sorted and paged", async () => {
  const queues = Array.from({ length: 30 }, (_, number) => ({ name: `many-${number + 10}` }));
  await demo.api("POST", "definitions/%2F", { queues });
  await visit(page, "queues");
  await page.getByLabel("Search by name").fill("MANY-");
  await shows("1–25 of 30");
  await button("Next").click();
  await shows("26–30 of 30");
  await page.reload();
  await row("many-39").waitFor();
  await button("Name").click();
  await page.locator("th[aria-sort=ascending]").getByRole("button").click();
  await page.locator("tbody tr:first-child", { hasText: "many-39" }).waitFor();
});

/** Opens a dialog by its button, fills its fields by their labels, and confirms. */
async function submit(opener, fields, verb = opener) {
  await button(opener).first().click();
  for (const [name, value] of Object.entries(fields)) {
    const [text, number] = ["textbox", "spinbutton"].map((role) => dialog().getByRole(role, { name, exact: true }));
    await text.or(number).fill(value);
  }
  await button(verb, dialog()).click();
  await page.waitForFunction(() => !document.querySelector("dialog:not(:has(.notice.bad))"));
  assert.deepEqual(await dialog().allTextContents(), []);
}

test("forms make and change topics, groups, queues, policies and limits", async () => {
  await visit(page, "topics");
  await submit("Add topic", { Name: "tea", "Keep messages for": "90min" });
  await visit(page, "topic", { name: "tea" });
  await submit("Add group", { Name: "pot", "Waits between retries": "1s 2min" });
  await submit("Publish", { Body: "green" });
  await row("green").waitFor();
  await visit(page, "group", { topic: "tea", name: "pot" });
  await submit("Change", { Filter: "hot" }, "Save");
  await submit("Override", { Overrides: '{"delivery-limit": 2}' }, "Save");
  await submit("Move", {});
  await shows("2, after 1 s, 2 min");
  await visit(page, "policies");
  await submit("Add policy", { Name: "short", "Pattern of names": "^cups$", Settings: '{"max-length": 7}' });
  await visit(page, "queues");
  await submit("Add queue", { Name: "cups" });
  await visit(page, "queue", { name: "cups" });
  await submit("Add binding", { "Routing key": "tea.#" }, "Bind");
  await submit("Unbind", {}, "Remove binding");
  await row("tea.#").waitFor({ state: "detached" });
  await visit(page, "limits", { kind: "topic" });
  await submit("Add limit", { Topic: "tea", Value: "1500" }, "Save");
  await row("max-message-rate").getByText("1,500").waitFor();
  await submit("Remove", {}, "Remove limit");
  await shows("There are no such limits");
  assert.equal((await demo.api("GET", "topics/%2F/tea")).settings.retention_ms, 5_400_000);
  assert.equal((await demo.api("GET", "queues/%2F/cups")).policy, "short");
});

test("a bridge is made, shows its error and its lag, and is mended, paused and deleted", async () => {
  const [path, address] = ["bridges/%2F/loop", `mqtt://demo@${demo.told.MQTT}`];
  const cells = () => row("loop").getByRole("cell");
  await visit(page, "bridges");
  await shows("There are no bridges");
  await button("Add bridge").click();
  const fields = {
    Name: "loop", Addresses: address, Password: "wrong", "Out: filters or name": "near/#, by/+", "Out: prefix to add": "far/",
    "Other settings": '{"window": 7, "out": {"filter": "n IS NULL"}}',
  };
  for (const [label, value] of Object.entries(fields)) await dialog().getByLabel(label, { exact: true }).fill(value);
  await button("Add bridge", dialog()).click();
  await demo.until("bridges/%2F", ([bridge]) => bridge?.status.last_error);
  await publish("amq.topic", { routing_key: "near.a", payload: "waits" });
  await cells().nth(1).getByText("connecting").waitFor();
  await cells().nth(3).getByText("1", { exact: true }).waitFor();
  await cells().nth(6).getByText(/password/i).waitFor();

  await button("Add bridge").click();
  for (const label of ["Name", "Addresses"]) await dialog().getByLabel(label, { exact: true }).fill(fields[label]);
  await button("Add bridge", dialog()).click();
  await dialog().getByText("already").waitFor();
  await page.keyboard.press("Escape");

  await submit("Change", { Password: demo.told.Password }, "Save");
  await cells().nth(1).getByText("running").waitFor();
  await cells().nth(4).getByText("1", { exact: true }).waitFor();
  await submit("Pause", {});
  await cells().nth(1).getByText("paused").waitFor();

  // Saving keeps all that the form does not touch, the password too.
  const definition = async () => ({ ...(await demo.api("GET", path)), status: null });
  const before = await definition();
  assert.deepEqual([before.window, before.out.filter, before.out.subjects], [7, "n IS NULL", ["near/#", "by/+"]]);
  await submit("Change", {}, "Save");
  assert.deepEqual(await definition(), before);
  await submit("Resume", {});
  await cells().nth(1).getByText("running").waitFor();

  await submit("Delete", {}, "Delete bridge");
  await shows("There are no bridges");
});

test("adding a topic leaves one of that name alone", async () => {
  await demo.api("PUT", "topics/%2F/ledger", { retention_ms: null });
  await visit(page, "topics");
  await button("Add topic").click();
  await dialog().getByLabel("Name").fill("ledger");
  await button("Add topic", dialog()).click();
  await dialog().getByRole("alert").waitFor();
  expectRefusals(400);
  assert.equal((await demo.api("GET", "topics/%2F/ledger")).settings.retention_ms, null);
  await visit(page, "topic", { name: "ledger" });
  await submit("Change", { "Keep messages for": "7d" }, "Save");
  assert.equal((await demo.api("GET", "topics/%2F/ledger")).settings.retention_ms, 7 * 86_400_000);
});

test("a message for a queue that is missing is said to be dropped, retained or not", async () => {
  await visit(page, "messages");
  await button("Publish").click();
  await dialog().getByLabel("Send to").selectOption("queue");
  await dialog().getByLabel("Name").fill("missing");
  await dialog().getByLabel("Retain").check();
  await button("Publish", dialog()).click();
  await shows("The message was dropped");
});

/** An MQTT 3.1.1 client, which only connects. */
async function connectDevice(clientId) {
  const text = (value) => [0, value.length, ...Buffer.from(value)];
  const body = [...text("MQTT"), 4, 0xc0, 0, 0, ...[clientId, "demo", demo.told.Password].flatMap(text)];
  const socket = connect(Number(demo.told.MQTT.split(":")[1]), "127.0.0.1");
  socket.write(Buffer.from([0x10, body.length, ...body]));
  await once(socket, "data");
  return socket;
}

test("markup in a name, a header or a body stays text", async (context) => {
  const [name, topic, escaped] = [HOSTILE, `t${HOSTILE}`, encodeURIComponent(HOSTILE)];
  await demo.api("POST", "definitions", {
    users: [{ name, tags: [name] }],
    exchanges: [{ vhost: "/", name, type: "fanout" }],
    queues: [{ vhost: "/", name }],
    bindings: [{ vhost: "/", source: name, destination: name, destination_type: "queue", routing_key: name }],
    topics: [{ vhost: "/", name: topic, settings: { captures: [name] } }],
    groups: [{ vhost: "/", topic, name, settings: {} }],
  });
  const headers = { [name]: name, "x-key": name, "x-mqtt-retain": true };
  await publish(escaped, { routing_key: name, payload: name, properties: { headers } });
  await publish("amq.topic", { routing_key: name, payload: name, properties: { headers } });
  await publish("amq.topic", { routing_key: name, payload: name, properties: { headers: { "x-delay": 600_000 } } });
  const remote = [`mqtt://${demo.told.MQTT}`];
  await demo.api("PUT", `bridges/%2F/${escaped}`, { remote, paused: true, in: { subjects: [name] } });
  const device = await connectDevice(name);
  context.after(() => device.destroy());

  const pages = [
    ...["queues", "exchanges", "topics", "groups", "sessions", "connections", "history", "users", "dead-letters"].map((id) => [id, { q: "<img" }]),
    ...["exchange", "client", "user"].map((id) => [id, { name }]),
    ["topic", { name: topic }], ["group", { name, topic }], ["trace", { key: name }], ["routes", { q: "<img" }],
    ["subjects"], ["bridges"], ["timers"], ["audit"], ["queue", { name }],
  ];
  for (const [id, params] of pages) {
    await visit(page, id, params);
    assert.ok((await page.locator("main > .stack").textContent()).includes(name) || id === "client", id);
    assert.equal(await page.locator("main img, main .notice.bad").count(), 0, id);
  }
  await page.locator("td button.link").click();
  assert.equal(await dialog().locator("pre").textContent(), name);
  assert.equal(await dialog().getByRole("term").filter({ hasText: name }).count(), 1);
});

test("a binary body shows in hexadecimal, and a huge one in part", async () => {
  await demo.api("PUT", "queues/%2F/odd", {});
  await publish("amq.default", { routing_key: "odd", payload: "/wA8Yj4=", payload_encoding: "base64" });
  await publish("amq.default", { routing_key: "odd", payload: `\u202e${"[".repeat(900_000)}` });
  await visit(page, "messages", { kind: "queues", name: "odd" });
  await row("ff 00 3c 62 3e").getByRole("button").click();
  assert.match(await dialog().locator("pre").textContent(), /^0000 {2}ff 00 3c 62 3e +\.\.<b>$/);
  await page.keyboard.press("Escape");
  await row("\\u202e[[[").getByRole("button").click();
  await shows("The first 64 KiB of 879 KiB");
});

test("a name that a browser would resolve reaches no other thing", async () => {
  await demo.api("PUT", "queues/%2F/contents", {});
  await visit(page, "queue", { name: "." });
  await button("Purge").click();
  await button("Purge queue", dialog()).click();
  await dialog().getByText("cannot address").waitFor();
  await demo.api("GET", "queues/%2F/contents");
});

test("a report is saved as CSV", async () => {
  await visit(page, "reports", { section: "topics" });
  const [download] = await Promise.all([page.waitForEvent("download"), button("Export CSV").click()]);
  assert.match(readFileSync(await download.path(), "utf8"), /published/);
});

test("as an hour begins, the chooser names the period that shows, and that one is saved", async (context) => {
  const { start, end } = await demo.api("GET", "reports/hour/now");
  const periods = [{ start, end, open: true }, { start: 2 * start - end, end: start, open: true }];
  await page.route(/\/api\/reports\?/, (route) => route.fulfill({ json: { periods } }));
  context.after(() => page.unrouteAll());
  await visit(page, "reports");
  const chooser = page.getByLabel("Period", { exact: true });
  await chooser.locator("option").first().waitFor({ state: "attached" });
  assert.equal(await chooser.inputValue(), String(start));
  const [request] = await Promise.all([page.waitForRequest(/\/csv/), button("Export CSV").click()]);
  assert.match(request.url(), /reports\/hour\/\d+\/csv/);
});

test("every page of the menu opens, and fits a narrow screen", async () => {
  const ids = await page.locator("aside nav a").evaluateAll((links) => links.map((link) => link.hash.slice(2)));
  assert.ok(ids.length > 15);
  await page.setViewportSize({ width: 380, height: 700 });
  for (const id of ids) {
    await visit(page, id);
    assert.equal(await page.locator("main .notice.bad").count(), 0, id);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 380, id);
  }
});

test("the demo's link logs in, and logging out ends its ticket", async () => {
  await page.close();
  page = await openTab(browser, demo.origin, faults);
  await page.goto(demo.told.Console);
  await visit(page, "users");
  assert.ok(!page.url().includes("ticket"));
  await button("Log out").click();
  await button("Log in").waitFor();
  const headers = { authorization: `Ticket ${demo.told.Console.split("=")[1]}` };
  assert.equal((await fetch(`${demo.origin}/api/whoami`, { headers })).status, 401);
});

test("the demo leaves nothing behind", async () => {
  assert.equal(readdirSync(demo.folder).length, 1);
  assert.equal(await demo.stop(), 0);
  assert.deepEqual(readdirSync(demo.folder), []);
  await assert.rejects(fetch(demo.origin));
});
