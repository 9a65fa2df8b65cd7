// The fields of the API's answers that the console reads. `/api/openapi.json` has them all.

declare namespace Api {
  type Table = Record<string, unknown>;
  interface Page<T> { items: T[]; filtered_count: number; total_count: number; page_count: number }
  interface Run<T> { items: T[]; next: string | null }
  interface Named { vhost: string; name: string }
  interface Governed {
    policy?: string | null; operator_policy?: string | null;
    overrides?: Table | null; overrides_version?: number;
  }

  interface Overview {
    object_totals: Record<string, number | undefined>;
    queue_totals: { messages_ready: number; messages_unacknowledged: number };
    group_totals: { lag: number; dead_letters: number };
    alarms?: string[];
  }
  interface Sample {
    time: number; published: number; delivered: number; dropped: number;
    published_bytes: number; delivered_bytes: number;
    sync_p99_ms: number | null; delivery_p99_ms: number | null;
    connections: number; sessions: number; disk_free_bytes: number;
  }
  interface Rates { now: number; samples: Sample[] }

  interface Exchange extends Named, Governed { type: string; durable: boolean; internal: boolean; auto_delete: boolean; arguments: Table }
  interface Binding {
    source: string; destination: string; destination_type: "queue" | "exchange";
    routing_key: string; arguments: Table; properties_key: string;
  }
  interface Queue extends Named, Governed {
    type: string; durable: boolean; exclusive: boolean; auto_delete: boolean;
    arguments: Table; effective_arguments?: Table;
    messages_ready: number; messages_unacknowledged: number; consumers: number;
  }
  interface TopicSettings {
    queues: number; captures: string[] | null;
    retention_ms: number | null; retention_bytes: number | null; drop_unread: boolean;
  }
  interface Topic extends Named, Governed {
    settings: TopicSettings; effective_settings?: TopicSettings; version: number; messages: number; message_bytes: number;
  }
  interface GroupSettings {
    mode: string; filter: { tags?: string; sql?: string } | null;
    ladder_ms: number[]; retries: number; lease_ms: number; paused: boolean;
  }
  interface Group extends Named, Governed {
    topic: string; settings: GroupSettings; effective_settings?: GroupSettings; version: number;
    members: number; lag: number; leased: number; retrying: number; dead_letters: number;
  }
  interface Destination extends Named {
    kind: "topic" | "queue" | "subscription"; condition: string | null; messages: number; readers: number;
    captures: string[]; bindings: Binding[]; dead_letter_exchange: string | null; partial: boolean;
    /** The console's own: what the filters begin with that it has folded into this one. */
    prefix?: string;
    groups: { name: string; filter: string | null; members: number; lag: number }[];
  }

  interface Direction {
    subjects?: string[] | null; queue?: string | null; topic?: string | null;
    to_queue?: string | null; to_exchange?: string | null; strip_prefix?: string | null; add_prefix?: string | null;
  }
  interface Progress { lag: number; forwarded: number; dead_lettered: number }
  interface Bridge extends Named {
    remote: string[]; out?: Direction | null; in?: Direction | null; paused?: boolean; owner: string | null; from_file: boolean;
    status: {
      state: "connecting" | "running" | "blocked" | "paused"; since: number; remote: string | null;
      last_error: { time: number; text: string } | null; out: Progress | null; in: Progress | null;
    };
  }

  interface Connection extends Named {
    user: string; protocol: string; client_id: string | null; client_properties: Table;
    peer_host: string | null; peer_port: number | null; connected_at: number; channels: number;
    state: string; held_reason?: string | null;
  }
  interface Session extends Named {
    user: string | null; connected: boolean; disconnected_at: number | null; expiry_s: number;
    has_will: boolean; messages_ready: number; messages_unacknowledged: number;
    subscriptions: { filter: string; qos: number; messages_ready: number }[];
  }
  interface Entry {
    time: number; event: string; user: string | null; address: string | null;
    reason: string | null; connected_ms: number | null;
  }
  interface History extends Named { protocol: string; connects: number; last: Entry; entries?: Entry[] }

  interface Head {
    id: number; time: number; subject: string; exchange: string; routing_key: string;
    key: string | null; tag: string | null; qos: number; properties: Table & { headers?: Table };
  }
  interface Message extends Head { payload: string; payload_encoding: string; payload_bytes: number }
  interface Subject { name: string; below: number; retained: Message | null }
  interface Timer extends Head { name: string; due: number }
  interface Transaction { id: string; group: string; state: string; prepared_at: number; checks: number; messages: number }
  interface Place {
    kind: string; name: string; reader: string | null; queue: number | null; offset: number | null; state: string;
    attempts: number | null; time: number | null; until: number | null; holder: string | null; detail: string | null;
  }
  interface Trace {
    id: number; places: Place[]; notes: string[];
    message: (Head & { protocol: string; sender: string | null; payload_bytes: number; traceparent: string | null }) | null;
  }

  interface Latency {
    count: number; failures: number;
    p50_ms: number | null; p90_ms: number | null; p99_ms: number | null; max_ms: number | null;
  }
  interface Traffic { published: number; published_bytes: number; delivered: number; delivered_bytes: number }
  interface Slot extends Traffic {
    start: number; covered_ms: number; dropped: number; problems: number;
    sync: Latency; delivery: Latency; acknowledgement: Latency;
    health: { connections: number; sessions: number; memory_bytes: number; disk_free_bytes: number; starts: number } | null;
  }
  interface Period { start: number; end: number; open: boolean }
  interface Report extends Period {
    slot_ms: number; faults: string[]; totals: Slot; slots: Slot[];
    latencies: (Named & Latency & { stage: string; by: string })[];
    events: { kind: string; reason: string; count: number; slots: number[] }[];
    problems: (Named & { kind: string; count: number; last: number; samples: number[] })[];
    topics: (Named & Traffic & { by: string })[];
    clients: (Named & Traffic & { protocol: string })[];
  }

  interface User { name: string; tags: string[]; has_password?: boolean }
  interface AccessKey { id: string; user: string; clock_skew_ms: number }
  interface Permission { user: string; vhost: string; configure: string; write: string; read: string }
  interface Rules { user: string; vhost: string; rules: { allow: boolean; read: boolean; write: boolean; filter: string }[] }
  interface Policy extends Named { pattern: string; "apply-to": string; priority: number; definition: Table; version: number }
  interface Limits {
    vhost?: string; user?: string; client?: string; topic?: string;
    value: Record<string, number>; options?: Record<string, { burst?: number; excess?: string }>;
  }
  interface Node { address: string; role: string; up: boolean; lag_bytes: number | null; listeners: Record<string, string> }
  interface Deed {
    time: number; user: string | null; address: string | null; kind: string; action: string;
    vhost: string | null; name: string; before: unknown; after: unknown;
  }
}
