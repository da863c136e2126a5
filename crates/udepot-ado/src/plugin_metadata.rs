//! A pool's plugins, as the store keeps them. `docs/format.md` has the bytes.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use miniz_oxide::{deflate, inflate};

use crate::{Error, MAX_PLUGIN_BYTES, PluginInfo, PluginOptions, Result};

const VERSION: u8 = 1;
const ORDERED_INDEX: u8 = 1;
const COMPRESSION_LEVEL: u8 = 6;
pub(crate) const MAX_LAYERS: usize = 16;
const MAX_NAME_BYTES: usize = 64;

#[derive(Clone, PartialEq)]
pub(crate) struct Attachment {
    pub(crate) info: PluginInfo,
    deflated: Bytes,
}

impl Attachment {
    /// With no module, it is native.
    pub(crate) fn new(name: &str, module: &[u8], options: PluginOptions) -> Result<Self> {
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains(char::is_control) {
            return Err(Error::invalid(format!(
                "a plugin's name has from 1 to {MAX_NAME_BYTES} bytes, and no control character"
            )));
        }
        let deflated = match module {
            [] => Bytes::new(),
            module => deflate::compress_to_vec(module, COMPRESSION_LEVEL).into(),
        };
        Ok(Self { info: info(name, module.len() as u64, options), deflated })
    }

    /// `None` if it is native.
    pub(crate) fn module(&self) -> Result<Option<Vec<u8>>> {
        let inflate = || inflate::decompress_to_vec_with_limit(&self.deflated, MAX_PLUGIN_BYTES);
        (self.info.module_bytes > 0).then(inflate).transpose().map_err(|_| unreadable())
    }
}

fn info(name: &str, module_bytes: u64, options: PluginOptions) -> PluginInfo {
    let mut info = PluginInfo::default();
    (info.name, info.module_bytes, info.options) = (name.into(), module_bytes, options);
    info
}

fn unreadable() -> Error {
    Error::NoSuchPlugin {
        cause: "a later release attached the pool's plugins: upgrade uDepot".into(),
    }
}

pub(crate) fn encode(attachments: &[Attachment]) -> Arc<[u8]> {
    let mut plugin_metadata = Vec::from_iter(attachments.first().map(|_| VERSION));
    for Attachment { info, deflated } in attachments {
        plugin_metadata.put_u8(u8::from(info.options.has_ordered_index) * ORDERED_INDEX);
        plugin_metadata.put_u8(info.name.len() as u8);
        plugin_metadata.put_u32_le(info.module_bytes as u32);
        plugin_metadata.put_u32_le(deflated.len() as u32);
        plugin_metadata.put_slice(info.name.as_bytes());
        plugin_metadata.put_slice(deflated);
    }
    plugin_metadata.into()
}

pub(crate) fn decode(plugin_metadata: &Arc<[u8]>) -> Result<Vec<Attachment>> {
    let (mut rest, mut attachments) = (Bytes::from_owner(plugin_metadata.clone()), Vec::new());
    if rest.try_get_u8().is_ok_and(|version| version != VERSION) {
        return Err(unreadable());
    }
    while !rest.is_empty() {
        let next = take(&mut rest).filter(|_| attachments.len() < MAX_LAYERS);
        attachments.push(next.ok_or_else(unreadable)?);
    }
    Ok(attachments)
}

fn take(rest: &mut Bytes) -> Option<Attachment> {
    let flags = rest.try_get_u8().ok().filter(|flags| flags & !ORDERED_INDEX == 0)?;
    let name_bytes = usize::from(rest.try_get_u8().ok()?);
    let (module_bytes, deflated_bytes) = (rest.try_get_u32_le().ok()?, rest.try_get_u32_le().ok()?);
    let bytes = name_bytes + deflated_bytes as usize;
    let mut name = (bytes <= rest.len()).then(|| rest.split_to(bytes))?;
    let (deflated, options) = (name.split_off(name_bytes), PluginOptions::new());
    let options = options.ordered_index(flags == ORDERED_INDEX);
    Some(Attachment {
        info: info(str::from_utf8(&name).ok()?, module_bytes.into(), options),
        deflated,
    })
}

#[test]
fn metadata_reads_back_and_is_refused_if_cut_or_newer() {
    let ordered = PluginOptions::new().ordered_index(true);
    let two = [("größe", &b"module"[..], ordered), ("native", b"", PluginOptions::new())];
    let two = two.map(|(name, module, options)| Attachment::new(name, module, options).unwrap());
    let plugin_metadata = encode(&two);
    let read = decode(&plugin_metadata).unwrap();
    assert!(read.iter().map(|one| &one.info).eq(two.iter().map(|one| &one.info)));
    assert_eq!(read[0].module().unwrap().unwrap(), b"module");
    assert_eq!(read[1].module().unwrap(), None);
    assert!(encode(&[]).is_empty() && decode(&encode(&[])).unwrap().is_empty());
    assert!(decode(&plugin_metadata[..plugin_metadata.len() - 1].into()).is_err());
    assert!(decode(&[&[2], &plugin_metadata[1..]].concat().into()).is_err());
}
