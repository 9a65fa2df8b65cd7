//! Lists, with RabbitMQ's parameters for paging, searching and sorting.
//!
//! A page is picked while the slices come in, so it needs memory only for the pages up to it.

use std::cmp::Ordering;
use std::str::FromStr;
use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::Response;
use regex_lite::{Regex, RegexBuilder};
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde_json::{Value, json};

use super::aside;
use super::call::Call;
use super::fault::{Fault, Outcome};
use super::output::{Json, Output, describe_json, json_response};
use crate::engine::inspect::{Cursor, Inspector, Scope, Slice};

const PAGE_ITEMS: usize = 100;
const MOST_PAGE_ITEMS: usize = 500;
const PATTERN_BYTES: usize = 64 << 10;

/// An item of one of the engine's lists.
pub trait Facts: Send + Sized + 'static {
    /// What a failure calls it.
    const KIND: &str;

    fn slice(inspector: Inspector<'_>, scope: &Scope, from: &Cursor) -> Slice<Self>;
}

macro_rules! facts {
    ($($facts:ident: $kind:literal, $list:ident;)*) => {$(
        impl Facts for crate::engine::inspect::$facts {
            const KIND: &str = $kind;

            fn slice(inspector: Inspector<'_>, scope: &Scope, from: &Cursor) -> Slice<Self> {
                inspector.$list(scope, from)
            }
        }
    )*};
}

facts! {
    ExchangeFacts: "exchange", exchanges;
    BindingFacts: "binding", bindings;
    QueueFacts: "queue", queues;
    TopicFacts: "topic", topics;
    GroupFacts: "group", groups;
    PolicyFacts: "policy", policies;
    BridgeFacts: "bridge", bridges;
    ConnectionFacts: "connection", connections;
    SessionFacts: "session", sessions;
}

/// An item of a list.
pub trait Row: Serialize + JsonSchema + Send + 'static {
    /// What it is sorted by. The second is its name, which is searched.
    fn key(&self) -> [&str; 3];

    fn tie_breaker(&self) -> &str {
        ""
    }

    /// What is searched beside its name.
    fn aliases(&self) -> impl Iterator<Item = &str> {
        std::iter::empty()
    }

    /// A number that long lists are sorted by. Any other field is found by making the row's JSON.
    fn figure(&self, _field: &str) -> Option<u64> {
        None
    }
}

/// What the parameter `name` asks for. Both kinds ignore the case of ASCII letters.
enum Search {
    Text(String),
    Pattern(Regex),
}

impl Search {
    fn finds(&self, name: &str) -> bool {
        match self {
            Self::Pattern(pattern) => pattern.is_match(name),
            Self::Text(text) => name
                .as_bytes()
                .windows(text.len())
                .any(|it| it.eq_ignore_ascii_case(text.as_bytes())),
        }
    }
}

/// One page of a list.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "PageOf{T}")]
struct Page<T> {
    items: Vec<T>,
    item_count: usize,
    /// How many items pass the search.
    filtered_count: usize,
    total_count: usize,
    page: usize,
    page_size: usize,
    page_count: usize,
}

pub struct Listing<R> {
    /// Each with the field that it is sorted by, if one was asked for.
    rows: Vec<(Value, R)>,
    /// The page's number and size.
    page: Option<(usize, usize)>,
    /// Whether the rows are those of the page alone.
    is_picked: bool,
    search: Option<Search>,
    sort: Option<String>,
    reverse: bool,
    columns: Option<String>,
    total: usize,
    filtered: usize,
}

impl<R: Row> Listing<R> {
    pub fn new(call: &Call) -> Outcome<Self> {
        let size = call.query("page_size")?.unwrap_or(PAGE_ITEMS);
        let page = call.query::<u32>("page")?;
        if page == Some(0) || !(1..=MOST_PAGE_ITEMS).contains(&size) {
            let reason = format!("pages count from 1, and have 1 to {MOST_PAGE_ITEMS} items");
            return Err(Fault::invalid(reason));
        }
        let is_pattern = call.flag("use_regex")?;
        let search = call.query::<String>("name")?.map(|text| {
            if !is_pattern {
                return Ok(Search::Text(text));
            }
            RegexBuilder::new(&text)
                .case_insensitive(true)
                .size_limit(PATTERN_BYTES)
                .build()
                .map(Search::Pattern)
                .map_err(|error| Fault::invalid(format!("the parameter 'name': {error}")))
        });
        Ok(Self {
            rows: Vec::new(),
            page: page.map(|page| (page as usize, size)),
            is_picked: false,
            search: search.transpose()?,
            sort: call.query("sort")?,
            reverse: call.flag("sort_reverse")?,
            columns: call.query("columns")?,
            total: 0,
            filtered: 0,
        })
    }

    pub async fn of(call: &Call, rows: Vec<impl Into<R> + Send + 'static>) -> Outcome<Self> {
        let mut listing = Self::new(call)?;
        Ok(aside(move || {
            rows.into_iter().for_each(|row| listing.push(row.into()));
            listing
        })
        .await)
    }

    pub fn push(&mut self, row: R) {
        self.total += 1;
        if let Some(search) = &self.search
            && !(search.finds(row.key()[1]) || row.aliases().any(|it| search.finds(it)))
        {
            return;
        }
        self.filtered += 1;
        self.keep(row);
        if let Some(kept) = self.page.map(|(page, size)| page * size)
            && self.rows.len() > 2 * kept
        {
            self.rows.select_nth_unstable_by(kept, order(self.reverse));
            self.rows.truncate(kept);
        }
    }

    fn keep(&mut self, row: R) {
        let field = |name: &String| {
            row.figure(name).map(Value::from).or_else(|| json!(row).get_mut(name).map(Value::take))
        };
        self.rows.push((self.sort.as_ref().and_then(field).unwrap_or_default(), row));
    }

    /// Pays no heed to `sort`.
    pub fn by_name(self) -> Self {
        Self { sort: None, ..self }
    }

    /// The rows of the page that was asked for, in order.
    pub fn take_page(&mut self) -> Vec<R> {
        self.rows.sort_unstable_by(order(self.reverse));
        let page = self.page.filter(|_| !self.is_picked);
        let (skipped, most) = page.map_or((0, usize::MAX), |(at, size)| ((at - 1) * size, size));
        let rows = std::mem::take(&mut self.rows).into_iter();
        rows.skip(skipped).take(most).map(|(_, row)| row).collect()
    }

    /// Shows `rows` in place of the page of `other`.
    pub fn with_page_of<O>(mut self, other: &Listing<O>, rows: impl Iterator<Item = R>) -> Self {
        rows.for_each(|row| self.keep(row));
        Self { is_picked: true, total: other.total, filtered: other.filtered, ..self }
    }
}

fn order<R: Row>(reverse: bool) -> impl Fn(&(Value, R), &(Value, R)) -> Ordering {
    move |a, b| {
        let [first, second] = [a, b].map(|(field, row)| {
            (field.as_u64(), field.as_bool(), field.as_str(), row.key(), row.tie_breaker())
        });
        if reverse { second.cmp(&first) } else { first.cmp(&second) }
    }
}

impl<R: Row> Output for Listing<R> {
    const PARAMETERS: &[&str] =
        &["page", "page_size", "name", "use_regex", "sort", "sort_reverse", "columns"];

    fn respond(mut self) -> Response {
        let rows = self.take_page();
        let Some(columns) = &self.columns else { return self.wrap(rows) };
        let narrowed = rows.into_iter().map(|row| {
            let mut fields = json!(row);
            if let Some(fields) = fields.as_object_mut() {
                fields.retain(|name, _| {
                    columns.split(',').any(|it| it.split('.').next() == Some(name))
                });
            }
            fields
        });
        self.wrap(narrowed.collect())
    }

    fn describe(schemas: &mut SchemaGenerator) -> Value {
        let either = [schemas.subschema_for::<Vec<R>>(), schemas.subschema_for::<Page<R>>()];
        let schema = json!({ "oneOf": either });
        json!({ "200": describe_json("The list, or with `page` a page", schema) })
    }
}

impl<R> Listing<R> {
    fn wrap<T: Serialize>(&self, items: Vec<T>) -> Response {
        let Some((page, page_size)) = self.page else {
            return json_response(StatusCode::OK, &items);
        };
        let page = Page {
            item_count: items.len(),
            items,
            filtered_count: self.filtered,
            total_count: self.total,
            page,
            page_size,
            page_count: self.filtered.div_ceil(page_size),
        };
        json_response(StatusCode::OK, &page)
    }
}

impl Call {
    /// Hands each item of one of the engine's lists to `take`, with `sum`.
    pub async fn fold<F: Facts, S: Send + 'static>(
        &self,
        scope: &Scope,
        sum: S,
        take: impl Fn(&mut S, F) + Clone + Send + 'static,
    ) -> Outcome<S> {
        self.fold_slices(scope, F::slice, sum, take).await
    }

    pub async fn fold_slices<F: Send + 'static, S: Send + 'static>(
        &self,
        scope: &Scope,
        read: fn(Inspector<'_>, &Scope, &Cursor) -> Slice<F>,
        mut sum: S,
        take: impl Fn(&mut S, F) + Clone + Send + 'static,
    ) -> Outcome<S> {
        let _turn = match scope.name {
            Some(_) => None,
            None => self.admin.lists.acquire().await.ok(),
        };
        let (scope, mut next) = (Arc::new(scope.clone()), Some(Cursor::default()));
        while let Some(from) = next {
            let (scope, take) = (scope.clone(), take.clone());
            let slice = self.admin.look(move |inspector| read(inspector, &scope, &from)).await?;
            next = slice.next;
            if slice.items.is_empty() {
                continue;
            }
            sum = aside(move || {
                slice.items.into_iter().for_each(|item| take(&mut sum, item));
                sum
            })
            .await;
        }
        Ok(sum)
    }

    pub async fn collect<F: Facts>(&self, scope: &Scope) -> Outcome<Vec<F>> {
        self.fold(scope, Vec::new(), Vec::push).await
    }

    /// What the caller sees of a list, within what its path names.
    pub async fn list<F: Facts, R: Row + From<F>>(&mut self) -> Outcome<Listing<R>> {
        let (scope, listing) = (self.scope().await?, Listing::new(self)?);
        self.fold(&scope, listing, |listing, item: F| listing.push(item.into())).await
    }

    /// The item that the path names, if the caller sees it.
    pub async fn find<F: Facts>(&mut self) -> Outcome<Option<F>> {
        let scope = self.scope().await?;
        Ok(self.collect(&scope).await?.pop())
    }

    /// Like [`find`](Self::find), for an item that must exist.
    pub async fn require<F: Facts>(&mut self) -> Outcome<F> {
        self.find().await?.ok_or_else(|| Fault::missing(F::KIND, &self.part("name")))
    }

    pub async fn show<F: Facts, R: From<F>>(&mut self) -> Outcome<Json<R>> {
        Ok(Json(self.require::<F>().await?.into()))
    }

    /// The `limit` of a list that goes by a cursor.
    pub fn limit(&self) -> Outcome<u32> {
        let most = crate::engine::limits::PAGE_ITEMS;
        Some(self.query("limit")?.unwrap_or(PAGE_ITEMS as u32))
            .filter(|limit| (1..=most).contains(limit))
            .ok_or_else(|| Fault::invalid(format!("the parameter 'limit' is from 1 to {most}")))
    }

    /// Its `after`, where that is a [`pair`].
    pub fn cursor<A: FromStr, B: FromStr>(&self) -> Outcome<Option<(A, B)>> {
        let invalid = || Fault::invalid("the parameter 'after' takes the `next` of a page");
        self.query::<String>("after")?.map(|text| pair(&text).ok_or_else(invalid)).transpose()
    }
}

/// Two numbers with a dash between them.
pub fn pair<A: FromStr, B: FromStr>(text: &str) -> Option<(A, B)> {
    let (first, second) = text.split_once('-')?;
    first.parse().ok().zip(second.parse().ok())
}

/// A part of a list that is too long to count.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "RunOf{T}")]
pub struct Run<T> {
    pub items: Vec<T>,
    /// The `after` of the next part, if there may be one.
    pub next: Option<String>,
}
