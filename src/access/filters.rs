//! The filters in subject rules: their variables, and how they compare with a reader's filter.

use braidmq_model::{SubjectRule, subject};

const USERNAME: &str = "${username}";
const CLIENT_ID: &str = "${client_id}";
const FILTER_BYTES: usize = 1024;
/// The longest value of a variable.
const VALUE_BYTES: usize = 255;

/// Says what is wrong with a rule.
pub fn check_rule(rule: &SubjectRule) -> Result<(), String> {
    let filter = &rule.filter;
    if filter.len() > FILTER_BYTES {
        return Err(format!("a rule's filter has at most {FILTER_BYTES} bytes"));
    }
    let plain = filter.replace(USERNAME, "x").replace(CLIENT_ID, "x");
    if plain.contains("${") {
        Err(format!("the rule {filter:?} has a variable other than {USERNAME} and {CLIENT_ID}"))
    } else if !subject::is_filter(&plain) {
        Err(format!("the rule {filter:?} is not an MQTT topic filter"))
    } else if !rule.read && !rule.write {
        Err(format!("the rule {filter:?} is about neither reading nor writing"))
    } else {
        Ok(())
    }
}

/// A rule for one client. A value that could widen the filter is never put into it: the rule then
/// allows nothing, or denies all from that level on.
pub fn expand(rule: &SubjectRule, username: &str, client_id: &str) -> Option<SubjectRule> {
    let (mut filter, mut rest) = (String::new(), rule.filter.as_str());
    while let Some(start) = rest.find("${") {
        filter.push_str(&rest[..start]);
        let (value, after) = match rest[start..].strip_prefix(USERNAME) {
            Some(after) => (username, after),
            None => (client_id, rest[start..].strip_prefix(CLIENT_ID)?),
        };
        let is_plain = (1..=VALUE_BYTES).contains(&value.len())
            && !value.contains(['/', '+', '#'])
            && !value.starts_with('$');
        if is_plain {
            filter.push_str(value);
            rest = after;
        } else if rule.allow {
            return None;
        } else {
            filter.truncate(filter.rfind('/').map_or(0, |slash| slash + 1));
            rest = "#";
        }
    }
    Some(SubjectRule { filter: filter + rest, ..*rule })
}

/// The narrowest MQTT filter that matches all that a binding key of `amq.topic` does.
pub fn of_binding(key: &str) -> String {
    let mut levels = Vec::new();
    for level in key.split('/') {
        levels.push(if level == "*" { "+" } else { level });
        if level == "#" {
            break;
        }
    }
    levels.join("/")
}

fn levels(filter: &str) -> impl Iterator<Item = &str> {
    filter.split('/').filter(move |_| !filter.is_empty())
}

/// A leading wildcard never matches a subject that starts with `$`.
fn hides(wild: &str, other: &str) -> bool {
    other.starts_with('$') && matches!(levels(wild).next(), Some("+" | "#"))
}

/// Whether `wide` matches every subject that `narrow` does.
pub fn covers(wide: &str, narrow: &str) -> bool {
    if hides(wide, narrow) {
        return false;
    }
    let mut theirs = levels(narrow);
    for level in levels(wide) {
        match (level, theirs.next()) {
            ("#", _) => return true,
            (_, None | Some("#")) => return false,
            (_, Some(other)) if level == "+" || level == other => {}
            _ => return false,
        }
    }
    theirs.next().is_none()
}

/// Whether some subject matches both.
pub fn overlap(a: &str, b: &str) -> bool {
    if hides(a, b) || hides(b, a) {
        return false;
    }
    let (mut a, mut b) = (levels(a), levels(b));
    loop {
        match (a.next(), b.next()) {
            (Some("#"), _) | (_, Some("#")) | (None, None) => return true,
            (Some(a), Some(b)) if a == b || a == "+" || b == "+" => {}
            _ => return false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every name of up to `depth` levels.
    fn names(words: &[&str], depth: usize) -> Vec<String> {
        let mut all: Vec<_> = words.iter().map(|&word| word.to_owned()).collect();
        if depth > 1 {
            let tails = names(words, depth - 1);
            let under = |word| tails.iter().map(move |tail| format!("{word}/{tail}"));
            all.extend(words.iter().flat_map(under));
        }
        all
    }

    #[test]
    fn covering_and_overlapping_agree_with_matching_for_all_short_filters() {
        let mut subjects = names(&["a", "b", "c", "$s"], 4);
        subjects.push(String::new());
        let mut filters = names(&["a", "b", "$s", "+", "#"], 3);
        filters.retain(|filter| subject::is_filter(filter));
        let matched = |filter: &String| -> Vec<_> {
            subjects.iter().map(|each| subject::matches(filter, each.as_bytes())).collect()
        };
        let sets: Vec<_> = filters.iter().zip(filters.iter().map(matched)).collect();
        for ((a, of_a), (b, of_b)) in sets.iter().flat_map(|a| sets.iter().map(move |b| (a, b))) {
            let pairs = || of_a.iter().zip(of_b);
            assert_eq!(covers(a, b), pairs().all(|(&a, &b)| a || !b), "{a} covers {b}");
            assert_eq!(overlap(a, b), pairs().any(|(&a, &b)| a && b), "{a} overlaps {b}");
        }
    }

    #[test]
    fn no_name_widens_a_rule() {
        let filter = "of/${username}/id-${client_id}/x".into();
        let allow = SubjectRule { allow: true, write: true, read: true, filter };
        assert_eq!(
            expand(&allow, "ann", "a${username}").unwrap().filter,
            "of/ann/id-a${username}/x"
        );
        let deny = SubjectRule { allow: false, ..allow.clone() };
        for id in ["", "#", "+", "a/b", "$SYS"] {
            assert_eq!(expand(&allow, "ann", id), None);
            assert_eq!(expand(&deny, "ann", id).unwrap().filter, "of/ann/#");
        }
    }
}
