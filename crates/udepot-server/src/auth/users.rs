//! Names and passwords.

use std::path::Path;
use std::sync::Arc;

use subtle::{Choice, ConstantTimeEq};

use crate::Error;

/// The longest line of the file. A client's attempt has no more than a few times this.
pub(crate) const MAX_ENTRY_BYTES: usize = 1024;

/// Who may authenticate.
#[derive(Clone)]
pub struct Users(Arc<[[Vec<u8>; 2]]>);

impl Users {
    /// Reads a file of up to 1 MiB, with `NAME:PASSWORD` on each line that is not blank.
    pub fn load(path: &Path) -> Result<Self, Error> {
        super::read_file(path, Self::parse)
    }

    fn parse(bytes: &[u8]) -> Result<Self, String> {
        let lines =
            bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).split(|&byte| byte == b'\n');
        let lines = (1..).zip(lines.map(<[u8]>::trim_ascii)).filter(|(_, line)| !line.is_empty());
        let entry = |(number, line): (u32, &[u8])| match line
            .splitn(2, |&byte| byte == b':')
            .collect::<Vec<_>>()[..]
        {
            _ if line.len() > MAX_ENTRY_BYTES => {
                Err(format!("line {number} has over {MAX_ENTRY_BYTES} bytes"))
            }
            _ if line.contains(&b'\r') => {
                Err(format!("line {number} has a carriage return: end lines with LF or CRLF"))
            }
            [name @ [_, ..], password @ [_, ..]] => Ok([name.into(), password.into()]),
            _ => Err(format!("line {number} is not NAME:PASSWORD")),
        };
        let users: Arc<[_]> = lines.map(entry).collect::<Result<_, _>>()?;
        if users.is_empty() {
            Err("it names nobody: give NAME:PASSWORD on each line".into())
        } else {
            Ok(Self(users))
        }
    }

    /// Its time depends on the lengths, and on nothing else of the names and passwords.
    pub(crate) fn admits(&self, name: &[u8], password: &[u8]) -> bool {
        let matches =
            self.0.iter().map(|[known, secret]| known.ct_eq(name) & secret.ct_eq(password));
        matches.fold(Choice::from(0), |any, one| any | one).into()
    }
}

impl std::fmt::Debug for Users {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Users({})", self.0.len())
    }
}

#[test]
fn a_file_is_read_as_editors_save_it_and_a_bad_line_is_named() {
    let users = Users::parse("\u{feff}a:1\r\n\r\nb:2:3 \n".as_bytes()).unwrap();
    assert!(users.admits(b"a", b"1") && users.admits(b"b", b"2:3"));
    assert!(!users.admits(b"a", b"2:3") && !users.admits(b"a", b"") && !users.admits(b"A", b"1"));
    for (text, cause) in [("a:1\n\nb\n", "line 3"), ("a:\n", "line 1"), ("\n", "nobody")] {
        assert!(Users::parse(text.as_bytes()).unwrap_err().contains(cause), "{text:?}");
    }
}
