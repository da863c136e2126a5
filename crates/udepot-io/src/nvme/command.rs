//! An NVMe command, apart from its memory and from its way to the drive.

pub(super) const FLUSH: u8 = 0x00;
pub(super) const WRITE: u8 = 0x01;
pub(super) const READ: u8 = 0x02;
pub(super) const DATASET_MANAGEMENT: u8 = 0x09;
pub(super) const ZONE_SEND: u8 = 0x79;
pub(super) const ZONE_RECEIVE: u8 = 0x7a;
const IDENTIFY: u8 = 0x06;

/// The size of every structure that the Identify command returns.
pub(crate) const IDENTIFY_BYTES: usize = 4096;

#[derive(Clone, Copy)]
pub(crate) struct Command {
    pub(crate) opcode: u8,
    pub(crate) namespace: u32,
    /// The command's double words 10 to 13.
    pub(crate) words: [u32; 4],
}

/// A structure that the Identify command returns. The numbers are those of namespaces.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "vfio"), expect(dead_code, reason = "the kernel asks for the others"))]
pub(crate) enum Structure {
    Controller,
    ActiveNamespaces,
    Namespace(u32),
    Descriptors(u32),
    ZonedNamespace(u32),
}

impl Command {
    /// `first` is words 10 and 11, which for most commands are a sector's number.
    #[inline]
    pub(crate) fn new(
        opcode: u8,
        namespace: u32,
        first: u64,
        [twelve, thirteen]: [u32; 2],
    ) -> Self {
        Self { opcode, namespace, words: [first as u32, (first >> 32) as u32, twelve, thirteen] }
    }

    /// The admin command that reads `structure`.
    pub(crate) fn identify(structure: Structure) -> Self {
        const ZONED_COMMAND_SET: u64 = 2 << 56;
        let (namespace, selector) = match structure {
            Structure::Namespace(id) => (id, 0),
            Structure::Controller => (0, 1),
            Structure::ActiveNamespaces => (0, 2),
            Structure::Descriptors(id) => (id, 3),
            Structure::ZonedNamespace(id) => (id, 5 | ZONED_COMMAND_SET),
        };
        Self::new(IDENTIFY, namespace, selector, [0; 2])
    }
}
