//! Kinds of file system, by what each can be trusted with.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileSystem {
    /// A local file system whose inode numbers and change times can be trusted.
    Native,
    Fat,
    /// A network file system, FUSE, or a virtual machine's shared folder.
    Network,
}
