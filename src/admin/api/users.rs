//! Users, and the making and deleting of virtual hosts. No reply holds a password or its hash.

use axum::http::StatusCode;
use braidmq_model::limits::CREDENTIALS_BYTES;
use braidmq_model::{AccessRequest, GrantName, PasswordChange, Permissions, Reply, UserInfo};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::access::{password, scram};
use crate::admin::aside;
use crate::admin::call::Call;
use crate::admin::fault::{Fault, Outcome};
use crate::admin::listing::{Listing, Row};
use crate::admin::output::{Done, Json};
use crate::admin::routes::Routes;
use crate::engine::limits::PAGE_ITEMS;

pub fn add(routes: &mut Routes) {
    routes.add("GET /api/users", "Users", list);
    routes.add("GET /api/users/{user}", "A user", show);
    routes.add_json("PUT /api/users/{user}", "Makes or changes a user", put);
    routes.add("DELETE /api/users/{user}", "Deletes a user, and ends its connections", delete);
    routes.add_json("POST /api/users/bulk-delete", "Deletes those that exist", delete_all);
    routes.add("PUT /api/vhosts/{vhost}", "Makes a virtual host", |mut call| async move {
        let name = call.part("vhost");
        put_vhost(&mut call, name).await.map(Done::put)
    });
    routes.add("DELETE /api/vhosts/{vhost}", "Deletes a virtual host", |mut call| async move {
        call.change(AccessRequest::DeleteVhost(call.part("vhost"))).await
    });
}

/// A user.
#[derive(Serialize, JsonSchema)]
struct User {
    name: String,
    tags: Vec<String>,
    has_password: bool,
}

impl Row for User {
    fn key(&self) -> [&str; 3] {
        ["", &self.name, ""]
    }
}

impl From<UserInfo> for User {
    fn from(UserInfo { name, tags, password, .. }: UserInfo) -> Self {
        Self { name, tags, has_password: password.is_some() }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
enum Tags {
    List(Vec<String>),
    /// With commas between them.
    Text(String),
}

/// A user's tags and password. What is left out stays as it is.
// The secrets are read as any JSON, since the error for a wrong type would quote them.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct UserOptions {
    tags: Option<Tags>,
    #[serde(skip_serializing)]
    #[schemars(with = "Option<String>")]
    password: Value,
    /// In place of a password. The empty one removes it.
    #[serde(skip_serializing)]
    #[schemars(with = "Option<String>")]
    password_hash: Value,
    /// Of a hash: `rabbit_password_hashing_sha256` (the default), `rabbit_password_hashing_sha512`
    /// or `mosquitto`. With a password, `scram-sha-256` lets the user log in by SCRAM.
    #[serde(skip_serializing)]
    hashing_algorithm: Option<String>,
}

impl UserOptions {
    pub fn of(tags: Vec<String>) -> Self {
        Self { tags: Some(Tags::List(tags)), ..Self::default() }
    }

    pub fn tags(&self) -> Option<Vec<String>> {
        Some(match self.tags.as_ref()? {
            Tags::List(tags) => tags.clone(),
            Tags::Text(text) => {
                text.split(',').map(str::trim).filter(|it| !it.is_empty()).map(Into::into).collect()
            }
        })
    }

    pub async fn password(self, call: &Call) -> Outcome<PasswordChange> {
        let algorithm = self.hashing_algorithm.as_deref();
        let hash = match (self.password, self.password_hash) {
            (Value::Null, Value::Null) => return Ok(PasswordChange::Keep),
            (Value::String(text), Value::Null) | (Value::Null, Value::String(text))
                if text.is_empty() =>
            {
                return Ok(PasswordChange::Remove);
            }
            (Value::String(text), Value::Null) if text.len() > CREDENTIALS_BYTES => {
                Err(format!("a password has at most {CREDENTIALS_BYTES} bytes"))
            }
            (Value::String(text), Value::Null) => {
                let hash = match algorithm.map(str::to_ascii_lowercase).as_deref() {
                    Some("scram-sha-256") => scram::hash,
                    // RabbitMQ's tools name one of its own even beside a password.
                    Some(other) if !other.starts_with("rabbit_password_hashing_") => {
                        let reason = "beside a password, `hashing_algorithm` is `scram-sha-256`";
                        return Err(Fault::invalid(reason));
                    }
                    _ => password::hash,
                };
                let _turn = call.admin.hashing.acquire().await;
                Ok(aside(move || hash(text.as_bytes())).await)
            }
            (Value::Null, Value::String(text)) if algorithm == Some("mosquitto") => {
                password::from_mosquitto(&text)
            }
            (Value::Null, Value::String(text)) => password::from_rabbitmq(
                &text,
                algorithm.unwrap_or("rabbit_password_hashing_sha256"),
            ),
            _ => Err("give either `password` or `password_hash`, as text".into()),
        };
        hash.map(PasswordChange::Set).map_err(Fault::invalid)
    }
}

impl Call {
    pub async fn change(&mut self, request: AccessRequest) -> Outcome<Done> {
        Ok(Done::put(self.access(request).await? == Reply::Put { created: true }))
    }

    /// The path's user, or else all.
    pub async fn users(&mut self) -> Outcome<Vec<UserInfo>> {
        let mut all: Vec<UserInfo> = Vec::new();
        loop {
            let after = all.last().map(|last| last.name.clone());
            let page = AccessRequest::Users { after, limit: PAGE_ITEMS };
            let users =
                match self.access(self.segment("user").map_or(page, AccessRequest::User)).await? {
                    Reply::Users(users) => users,
                    other => return Err(Fault::unexpected(other)),
                };
            let is_last = users.len() < PAGE_ITEMS as usize;
            all.extend(users);
            if is_last {
                return Ok(all);
            }
        }
    }
}

/// Returns whether it is new. As in RabbitMQ, its maker may then do anything in it.
pub async fn put_vhost(call: &mut Call, vhost: String) -> Outcome<bool> {
    let created =
        matches!(call.change(AccessRequest::PutVhost(vhost.clone())).await?, Done::Created);
    if created && let Some(user) = call.user().await? {
        let name = GrantName { user: user.to_string(), vhost };
        call.access(AccessRequest::PutPermissions(name, Permissions::all())).await?;
    }
    Ok(created)
}

async fn list(mut call: Call) -> Outcome<Listing<User>> {
    let users = call.users().await?;
    Listing::of(&call, users).await
}

async fn show(mut call: Call) -> Outcome<Json<User>> {
    let user =
        call.users().await?.pop().ok_or_else(|| Fault::missing("user", &call.part("user")))?;
    Ok(Json(user.into()))
}

async fn put(mut call: Call, options: UserOptions) -> Outcome<Done> {
    let tags = match options.tags() {
        Some(tags) => tags,
        None => match call.users().await {
            Err(fault) if fault.status == StatusCode::NOT_FOUND => Vec::new(),
            found => found?.pop().map(|user| user.tags).unwrap_or_default(),
        },
    };
    let password = options.password(&call).await?;
    call.change(AccessRequest::PutUser { name: call.part("user"), password, tags }).await
}

async fn delete(mut call: Call) -> Outcome<Done> {
    call.change(AccessRequest::DeleteUser(call.part("user"))).await
}

#[derive(Deserialize, JsonSchema)]
struct UserNames {
    users: Vec<String>,
}

async fn delete_all(mut call: Call, UserNames { users }: UserNames) -> Outcome<Done> {
    for name in users {
        match call.access(AccessRequest::DeleteUser(name)).await {
            Err(fault) if fault.status != StatusCode::NOT_FOUND => return Err(fault),
            _ => {}
        }
    }
    Ok(Done::Changed)
}
