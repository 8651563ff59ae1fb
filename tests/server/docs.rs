//! Runs the manual's examples, follows its links, and compares pages with their translations.
//!
//! A fenced block tagged `redis-cli` holds commands after `> `, each followed by its reply as
//! redis-cli prints it. Each page gets a fresh server. Two spaces and `#` start a comment. A value
//! that holds `…`, or whose comment ends in `varies`, is checked by type alone; if it is a string,
//! such as a token, later commands that repeat it get the real one.

use std::fs;
use std::path::{Path, PathBuf};

use cacheguard_harness::{Reply, Server};

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn entries(directory: &str) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(in_checkout(directory)).unwrap();
    entries.map(|entry| entry.unwrap().path())
}

fn pages() -> Vec<PathBuf> {
    entries("docs")
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .chain([in_checkout("README.md")])
        .collect()
}

/// The manual, the translated README, and the README of each library and example.
fn pages_and_readmes() -> impl Iterator<Item = PathBuf> {
    let folders = entries("clients").chain(entries("examples"));
    let readmes = folders.map(|folder| folder.join("README.md"));
    (readmes.filter(|path| path.exists()))
        .chain(pages())
        .chain(["README.zh-CN.md", "CONTRIBUTING.md", "CHANGELOG.md"].map(in_checkout))
}

/// A page without its fenced blocks.
fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

fn links(prose: &str) -> impl Iterator<Item = &str> {
    let rests = prose.split("](").skip(1);
    rests.flat_map(|rest| Some(rest.split_once(')')?.0))
}

/// Each command of a page, with the lines of its reply.
fn examples(page: &str) -> Vec<(&str, Vec<&str>)> {
    let blocks = page.split("```redis-cli\n").skip(1);
    let mut examples: Vec<(&str, Vec<&str>)> = Vec::new();
    for line in blocks.flat_map(|block| block.lines().take_while(|line| *line != "```")) {
        match line.strip_prefix("> ") {
            Some(command) => examples.push((uncommented(command), Vec::new())),
            None if line.is_empty() => {}
            None => examples.last_mut().expect("a command").1.push(line),
        }
    }
    examples
}

fn uncommented(line: &str) -> &str {
    line.split("  #").next().unwrap().trim_end()
}

fn printed(reply: &Reply) -> Vec<String> {
    vec![match reply {
        Reply::Nil => "(nil)".into(),
        Reply::Int(number) => format!("(integer) {number}"),
        Reply::Bulk(_) => format!("{reply:?}").replace("\\'", "'"),
        Reply::Array(items) if items.is_empty() => "(empty array)".into(),
        Reply::Array(items) => {
            let width = items.len().to_string().len();
            let numbered = |(item, number)| {
                let mut label = format!("{number:width$}) ");
                printed(item)
                    .into_iter()
                    .map(move |line| std::mem::replace(&mut label, " ".repeat(width + 2)) + &line)
            };
            return items.iter().zip(1..).flat_map(numbered).collect();
        }
        other => other.to_string(),
    }]
}

/// A printed line as its numbering and type, and its value.
fn split_value(line: &str) -> (&str, &str) {
    match line.split_once('"') {
        Some((before, text)) => (&line[..=before.len()], text.trim_end_matches('"')),
        None => line.rsplit_once(' ').unwrap_or(("", line)),
    }
}

/// Gives how many commands the page has.
fn run(path: &Path) -> usize {
    let page = fs::read_to_string(path).unwrap();
    let examples = examples(&page);
    if examples.is_empty() {
        return 0;
    }
    let server = Server::start();
    let mut client = server.client();
    let mut stand_ins: Vec<(&str, String)> = Vec::new();
    for (command, shown) in &examples {
        let words = command.split(' ').map(|word| {
            let known = stand_ins.iter().rfind(|(shown, _)| *shown == word);
            known.map_or(word, |(_, real)| real)
        });
        let real = printed(&client.call_inline(&words.collect::<Vec<_>>().join(" ")));
        let context = format!("{}\n> {command}\n{}", path.display(), real.join("\n"));
        assert_eq!(real.len(), shown.len(), "{context}");
        for (real, shown) in real.iter().zip(shown) {
            if !shown.ends_with("varies") && !shown.contains('…') {
                assert_eq!(real, uncommented(shown), "{context}");
                continue;
            }
            let (real, shown) = (split_value(real), split_value(uncommented(shown)));
            assert_eq!(real.0, shown.0, "{context}");
            if real.0.ends_with('"') && shown.1.parse::<f64>().is_err() {
                stand_ins.push((shown.1, real.1.to_owned()));
            }
        }
    }
    examples.len()
}

#[test]
fn every_example_gives_the_reply_that_its_page_shows() {
    let commands: usize = pages().iter().map(|page| run(page)).sum();
    assert!(commands > 50, "only {commands} examples were found");
}

#[test]
fn every_command_setting_and_policy_field_is_in_the_manual() {
    let manual: String = pages().iter().flat_map(fs::read_to_string).collect();
    let server = Server::start();
    let mut client = server.client();
    let commands = client.call("COMMAND LIST FILTERBY MODULE cacheguard");
    let commands = commands.items().iter().map(|name| name.text());
    let mut names: Vec<String> = commands
        .map(|name| name.to_uppercase().replace('|', " "))
        .collect();
    for (field, _) in client.call("CG.POLICY GET *").pairs() {
        names.push(field.text().to_uppercase());
    }
    for (setting, _) in client.call("CONFIG GET cacheguard.*").pairs() {
        names.push(setting.text().replace("cacheguard.", ""));
    }
    assert!(names.len() > 60, "{names:?}");
    names.retain(|name| !manual.contains(&format!("`{name}")));
    assert_eq!(names, [""; 0]);
}

#[test]
fn every_link_between_pages_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let kept = |c: &char| c.is_alphanumeric() || " -_".contains(*c);
        let text: String = heading.chars().filter(kept).collect();
        text.trim().to_lowercase().replace(' ', "-")
    };
    let mut broken = Vec::new();
    for path in pages_and_readmes() {
        for link in links(&prose(&fs::read_to_string(&path).unwrap())) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => path.clone(),
                _ => path.parent().unwrap().join(file),
            };
            let has_heading = |text: String| {
                let text = prose(&text);
                let mut headings = text.lines().filter(|line| line.starts_with('#'));
                headings.any(|line| anchor(line) == heading)
            };
            let found = match heading {
                "" => target.exists(),
                _ => fs::read_to_string(target).is_ok_and(has_heading),
            };
            if !found && !link.starts_with("https://") {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

/// What a translation must keep of one line of prose, in any order: links, code and numbers.
fn untranslated_parts(line: &str) -> Vec<&str> {
    let numbers = line
        .split(|c: char| !c.is_ascii_digit() && !".,".contains(c))
        .map(|number| number.trim_matches(['.', ',']))
        .filter(|number| !number.is_empty());
    // The page's own headings are translated.
    let links = links(line).filter(|link| !link.starts_with('#'));
    let code = line.split('`').skip(1).step_by(2);
    let mut parts: Vec<&str> = numbers.chain(links).chain(code).collect();
    parts.sort_unstable();
    parts
}

#[test]
fn each_chinese_page_has_the_code_figures_and_links_of_its_twin() {
    for twin in ["README", "docs/choosing", "docs/concepts"] {
        let [english, chinese] = [".md", ".zh-CN.md"].map(|ending| {
            let page = fs::read_to_string(in_checkout(&format!("{twin}{ending}"))).unwrap();
            let page = page.replace(".zh-CN.md", ".md");
            // A diagram's words are translated.
            let blocks = page.split("```").skip(1).step_by(2);
            let code = blocks.filter(|block| !block.starts_with("mermaid"));
            let code = code.flat_map(str::lines).map(uncommented);
            let prose = prose(&page);
            let figures = prose.lines().map(|line| untranslated_parts(line).join(" "));
            let lines = code.map(String::from).chain(figures);
            lines.filter(|line| !line.is_empty()).collect::<Vec<_>>()
        });
        assert!(english.len() > 15, "{english:?}");
        for (english, chinese) in english.iter().zip(&chinese) {
            assert_eq!(english, chinese, "{twin}");
        }
        assert_eq!(english.len(), chinese.len(), "{twin}");
    }
}
