//! Who owns the files that we create in a repository or a state folder.
