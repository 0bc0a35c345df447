//! Finding the name that a misspelt one was meant to be, and showing how to type it.

/// The known name nearest to `typed`, if any is near enough to be worth suggesting. Case does not count.
pub fn nearest<T: AsRef<str>>(typed: &str, known: impl IntoIterator<Item = T>) -> Option<T> {
    let typed = typed.to_lowercase();
    let length = typed.chars().count();
    let distance = |name: &str| {
        let name = name.to_lowercase();
        let slips = strsim::osa_distance(&typed, &name);
        let is_shortened = length >= 3 && name.starts_with(&typed);
        (slips <= (length + 1) / 3 || is_shortened).then_some(slips)
    };
    let near = known.into_iter().filter_map(|name| Some((distance(name.as_ref())?, name)));
    near.min_by_key(|(slips, _)| *slips).map(|(_, name)| name)
}

/// A word as it has to be typed into a shell.
pub fn quoted(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| word.into(), String::from)
}
