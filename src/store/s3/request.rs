//! A request before it is signed.

use bytes::Bytes;
use data_encoding::BASE64;
use md5::{Digest, Md5};
use reqwest::Method;

#[derive(Clone)]
pub(super) struct Request {
    pub(super) method: Method,
    /// What an error's message starts with.
    pub(super) subject: String,
    /// The blob's name, without the prefix. `None` for a request about the bucket.
    pub(super) name: Option<String>,
    pub(super) query: Vec<(&'static str, String)>,
    pub(super) headers: Vec<(String, String)>,
    pub(super) body: Bytes,
    /// It must land inside the lease.
    pub(super) is_fenced: bool,
}

impl Request {
    pub(super) fn on_bucket(method: Method, subject: &str) -> Self {
        Self {
            method,
            subject: subject.to_owned(),
            name: None,
            query: Vec::new(),
            headers: Vec::new(),
            body: Bytes::new(),
            is_fenced: false,
        }
    }

    pub(super) fn on_object(method: Method, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..Self::on_bucket(method, name) }
    }

    pub(super) fn query(mut self, name: &'static str, value: impl ToString) -> Self {
        self.query.push((name, value.to_string()));
        self
    }

    pub(super) fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.to_owned(), value.to_string()));
        self
    }

    /// MD5 is the one checksum that every server takes.
    pub(super) fn body(self, body: Bytes) -> Self {
        let md5 = Md5::digest(&body).into();
        self.body_with_md5(body, md5)
    }

    pub(super) fn body_with_md5(self, body: Bytes, md5: [u8; 16]) -> Self {
        Self { body, ..self.header("content-md5", BASE64.encode(&md5)) }
    }

    /// `content` is XML already.
    pub(super) fn xml(self, root: &str, content: &str) -> Self {
        let document = format!(r#"<{root} xmlns="http://s3.amazonaws.com/doc/2006-03-01/">{content}</{root}>"#);
        self.header("content-type", "application/xml").body(document.into())
    }
}
