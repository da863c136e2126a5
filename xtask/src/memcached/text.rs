//! Random text and meta commands, and their replies.

use std::io::BufRead;

use anyhow::{Result, ensure};
use fastrand::Rng;

use super::{KEYS, Tokens, pick, value};

/// Keys that only base64 can carry.
const BINARY_KEYS: [&str; 2] = ["AAEC", "IA0K"];

pub(super) fn request(random: &mut Rng, tokens: &Tokens) -> String {
    if random.bool() {
        return meta(random, tokens);
    }
    let (key, other, value) = (pick(random, KEYS), pick(random, KEYS), value(random));
    let (exptime, noreply) =
        (pick(random, [0, 0, 1000, 5000, -1]), pick(random, ["", "", "", " noreply"]));
    let item = format!("{key} {} {exptime} {}", random.u32(..), value.len());
    match random.u8(..40) {
        0..6 => format!("{} {key} {other}", pick(random, ["get", "gets"])),
        6..9 => format!("{} {exptime} {key} {other}", pick(random, ["gat", "gats"])),
        9..23 => {
            let name = pick(random, ["set", "set", "set", "add", "replace", "append", "prepend"]);
            format!("{name} {item}{noreply}\r\n{value}")
        }
        23..26 => format!("cas {item} {}{noreply}\r\n{value}", tokens.choose(random, key)),
        26..29 => format!("delete {key}{noreply}"),
        29..34 => format!(
            "{} {key} {}{noreply}",
            pick(random, ["incr", "decr"]),
            pick(random, ["0", "1", "9", "x", "-1"])
        ),
        34..37 => format!("touch {key} {exptime}{noreply}"),
        // memcached 1.6.18 answers this despite `noreply`, unlike later releases.
        37 if noreply.is_empty() => "nonsense".into(),
        _ => {
            let odd = [
                "flush_all",
                "flush_all 0",
                "flush_all x",
                "verbosity 0",
                "verbosity",
                "version",
                "touch a",
                "touch a x",
                "gat 5",
                "gat",
                "incr a",
                "shutdown",
            ];
            format!("{}{noreply}", pick(random, odd))
        }
    }
}

fn meta(random: &mut Rng, tokens: &Tokens) -> String {
    let is_binary = random.u8(..8) == 0;
    let key = if is_binary { pick(random, BINARY_KEYS) } else { pick(random, KEYS) };
    let (verb, cas) = (
        pick(random, ["mg", "mg", "ms", "ms", "md", "ma"]),
        format!("C{}", tokens.choose(random, key)),
    );
    let own: &[&str] = match verb {
        "mg" => &["v", "v", "c", "f", "h", "l", "s", "t", "u", "N2000", "R3500", "T4000"],
        "ms" => &["c", &cas, "F77", "I", "T3000", pick(random, ["ME", "MA", "MP", "MR", "MS"])],
        "md" => &[&cas, "I", "I", "T6000"],
        _ => &[
            "v",
            "c",
            "t",
            &cas,
            "D7",
            "N2000 J55555",
            "T4000",
            pick(random, ["MI", "M+", "MD", "M-"]),
        ],
    };
    let mut flags: Vec<_> = own.iter().chain(&["k", "q", "Oopaque", "Pproxy"]).copied().collect();
    flags.retain(|_| random.u8(..3) == 0);
    flags.dedup();
    flags.extend(is_binary.then_some("b"));
    if random.u8(..20) == 0 {
        flags.push(pick(random, ["Y", "Tx", "Cx", "Dx", "Jx", "Fx", "MX", "MXY", "k"]));
    }
    // memcached's items can forget that their key is binary.
    flags.retain(|flag| !(is_binary && verb == "mg" && *flag == "k"));
    random.shuffle(&mut flags);
    let (flags, value) = (flags.join(" "), value(random));
    match verb {
        "ms" => format!("ms {key} {} {flags}\r\n{value}", value.len()),
        _ => format!("{verb} {key} {flags}"),
    }
}

/// The lines up to `MN`. Times are rounded, since the two clocks tick apart.
pub(super) fn replies(input: &mut impl BufRead, tokens: &mut Tokens) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    loop {
        let mut line = String::new();
        ensure!(input.read_line(&mut line)? > 0, "the connection was closed after {lines:?}");
        let mut words: Vec<String> =
            line.trim_end_matches("\r\n").split(' ').map(String::from).collect();
        match &mut words[..] {
            [end] if end == "MN" => return Ok(lines),
            [first, key, _, _, token] if first == "VALUE" => {
                tokens.latest.insert(key.clone(), token.parse()?);
                *token = tokens.rank(token.parse()?).to_string();
            }
            [_, flags @ ..] => {
                for flag in flags {
                    match flag
                        .split_at_checked(1)
                        .map(|(letter, rest)| (letter, rest.parse::<u64>()))
                    {
                        Some(("c", Ok(token))) => *flag = format!("c{}", tokens.rank(token)),
                        Some((letter @ ("t" | "l"), Ok(seconds))) => {
                            *flag = format!("{letter}{}", (seconds + 500) / 1000)
                        }
                        _ => {}
                    }
                }
            }
            [] => {}
        }
        lines.push(words.join(" "));
    }
}
