// Every page, in the order of the menu. The first is the home page.

import { audit } from "./audit.js";
import { bridges } from "./bridges.js";
import { client, clientHistory, connections, sessions } from "./clients.js";
import { deadLetters, deadLettersOfGroup } from "./dead-letters.js";
import { exchange, exchanges } from "./exchanges.js";
import { group, groups } from "./groups.js";
import { limits } from "./limits.js";
import { messages } from "./messages.js";
import { nodes } from "./nodes.js";
import { overview } from "./overview.js";
import { policies } from "./policies.js";
import { queue, queues } from "./queues.js";
import { reports } from "./reports.js";
import { routes } from "./routes.js";
import { subjects } from "./subjects.js";
import { timers } from "./timers.js";
import { topic, topics } from "./topics.js";
import { trace } from "./trace.js";
import { transactions } from "./transactions.js";
import { user, users } from "./users.js";

/** @type {Record<string, import("../core/view.js").Page[]>} */
export const sections = {
  "": [overview, routes, reports],
  Messaging: [topics, topic, groups, group, queues, queue, exchanges, exchange, subjects, bridges],
  Messages: [messages, trace, timers, transactions, deadLetters, deadLettersOfGroup],
  Clients: [connections, sessions, clientHistory, client],
  Administration: [nodes, users, user, policies, limits, audit],
};
