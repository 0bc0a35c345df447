//! The parts of the man page that are made from the definitions of the commands, flags and `-o` words.
//!
//! `h5fs --update-manual man/h5fs.1` rewrites them, and leaves the prose around them as it is.

use std::fs;
use std::path::Path;

use clap::{Command, CommandFactory};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use super::arguments::Arguments;
use super::options::WORDS;
use h5fs_base::error::{Error, Result, lossy};

pub fn update(page: &Path) -> Result<()> {
    let mut program = Arguments::command().disable_help_subcommand(true);
    program.build();
    let mut text = fs::read_to_string(page)?;
    let parts = [
        ("synopsis", synopsis(&program)),
        ("commands", commands(&program)?),
        ("options", options(&program)?),
    ];
    for (name, part) in parts {
        let begin = format!(".\\\" Begin {name}. Do not edit: run `h5fs --update-manual man/h5fs.1`.\n");
        let end = format!(".\\\" End {name}.\n");
        let pieces =
            text.split_once(&begin).and_then(|(before, rest)| Some((before, rest.split_once(&end)?.1)));
        let (before, after) =
            pieces.ok_or_else(|| Error::invalid(format!("it has no marks around the {name}")))?;
        text = [before, &begin, &part, &end, after].concat();
    }
    Ok(fs::write(page, text)?)
}

/// As in `h5fs ls [OPTIONS] PATH...`.
fn usage(command: &Command) -> String {
    let usage = command.clone().render_usage().to_string();
    usage.lines().next().unwrap_or_default().trim_start_matches("Usage: ").replace(['<', '>'], "")
}

fn synopsis(program: &Command) -> String {
    let mut roff = Roff::new();
    roff.control("nf", []);
    for command in [program].into_iter().chain(program.get_subcommands()) {
        roff.text([roman(usage(command))]);
    }
    roff.control("fi", []).to_roff()
}

fn commands(program: &Command) -> Result<String> {
    let mut text = String::new();
    for command in program.get_subcommands() {
        let mut roff = Roff::new();
        roff.control("SS", [usage(command).as_str()]);
        let about = command.get_long_about().or(command.get_about()).map(ToString::to_string);
        for (n, paragraph) in about.unwrap_or_default().split("\n\n").enumerate() {
            if n > 0 {
                roff.control("PP", []);
            }
            roff.text([roman(format!("{}.", paragraph.trim_end_matches('.')))]);
        }
        text += &roff.to_roff();
        // `h5fs mount` has the flags of the program itself.
        if command.get_name() != "mount" {
            text += &flags(&command.clone().mut_args(|flag| {
                let is_common = flag.get_long() == Some("help") || flag.get_short() == Some('o');
                if is_common { flag.hide(true) } else { flag }
            }))?;
        }
    }
    Ok(text)
}

fn options(program: &Command) -> Result<String> {
    let mut roff = Roff::new();
    roff.control("SS", ["Words of -o"]);
    for word in WORDS {
        let (summary, default) = word.summary.split_once(" [").unwrap_or((word.summary, ""));
        let default = match default.trim_end_matches(']') {
            "" => String::new(),
            "default" => " This is the default.".into(),
            value => format!(" Default: {value}."),
        };
        let text = format!("{summary}.{default} {}", word.details);
        roff.control("TP", []).text([bold(word.usage())]).text([roman(text.trim_end())]);
    }
    Ok(flags(program)? + &roff.to_roff())
}

/// The list of a command's flags and arguments, without the heading that clap_mangen gives it.
fn flags(command: &Command) -> Result<String> {
    let mut section = Vec::new();
    Man::new(command.clone()).render_options_section(&mut section)?;
    let section = lossy(&section);
    let list = section.split_once(".SH OPTIONS\n").map_or("", |(_, list)| list);
    // `\*(Aq` is clap_mangen's macro for an apostrophe, and its definition was cut off with the heading.
    Ok(list.replace(r"\*(Aq", "'"))
}
