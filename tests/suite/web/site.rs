//! A running `serve`, and a client that uses its pages as a browser would.

use std::io::Cursor;
use std::process::Command;

use arius_run::store;
use image::{ImageFormat, Rgb, RgbImage};
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use url::{Url, form_urlencoded};

use crate::support::background::Background;
use crate::support::sandbox::Sandbox;

pub const SERVE: &str = "serve plan.toml --listen 127.0.0.1:0";
pub const PASSWORD: &str = "the pages' password";

pub type Fields<'a> = &'a [(&'a str, &'a str)];

pub struct Site {
    pub server: Background,
    /// What the server printed.
    pub link: Url,
    pub cookie: String,
    client: reqwest::Client,
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// `None` if the server broke it off.
    pub body: Option<Vec<u8>>,
}

impl Site {
    /// Starts the server of a manifest without a password, and logs in.
    pub fn of(sandbox: &Sandbox) -> Self {
        Self::logged_in(&mut sandbox.command(SERVE))
    }

    pub fn logged_in(command: &mut Command) -> Self {
        let mut site = Self::start(command);
        site.cookie = site.get(site.link.as_str()).cookie();
        site
    }

    pub fn start(command: &mut Command) -> Self {
        let server = Background::start(command);
        server.until(|| server.stderr().split_once("The pages are at ").is_some_and(|(_, rest)| rest.contains('\n')));
        let link = between(&server.stderr(), "The pages are at ", "\n").parse().unwrap();
        let client = store::http_client().tls_certs_only([]).no_proxy().redirect(reqwest::redirect::Policy::none());
        Self { server, link, cookie: String::new(), client: client.build().unwrap() }
    }

    pub fn request(&self, method: Method, link: &str) -> RequestBuilder {
        self.client.request(method, self.link.join(link).unwrap()).header("cookie", &self.cookie)
    }

    pub fn get(&self, link: &str) -> Reply {
        send(self.request(Method::GET, link))
    }

    pub fn post(&self, link: &str, fields: Fields<'_>) -> Reply {
        send(self.form(link, fields).header("origin", self.link.origin().ascii_serialization()))
    }

    /// A form that does not say where it comes from.
    pub fn form(&self, link: &str, fields: Fields<'_>) -> RequestBuilder {
        self.request(Method::POST, link)
            .body(form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish())
    }

    /// Sends a page's form with these fields, and with the hidden ones that they do not replace.
    #[track_caller]
    pub fn submit(&self, page: &Reply, action: &str, fields: Fields<'_>) -> Reply {
        let html = page.text();
        let form = between(&html, &format!("method=\"post\" action=\"{action}\""), "</form>");
        let mut hidden = Vec::new();
        for input in form.split("<input type=\"hidden\"").skip(1) {
            hidden.push((between(input, "name=\"", "\""), unescaped(between(input, "value=\"", "\""))));
        }
        hidden.retain(|(name, _)| fields.iter().all(|(given, _)| given != name));
        let hidden: Vec<_> = hidden.iter().map(|(name, value)| (*name, value.as_str())).collect();
        self.post(action, &[&hidden, fields].concat())
    }

    /// Loads the page until it has the text.
    #[track_caller]
    pub fn until(&self, link: &str, text: &str) -> Reply {
        self.server.until(|| self.get(link).text().contains(text));
        self.get(link)
    }

    /// The address of a page about a path in the job's latest snapshot.
    pub fn about(&self, page: &str, path: &str) -> String {
        let query = between(&self.get("/files").link("/changes?"), "?", "&path=").to_owned();
        format!("{page}?{query}&path={}", form_urlencoded::byte_serialize(path.as_bytes()).collect::<String>())
    }
}

pub fn send(request: RequestBuilder) -> Reply {
    store::RUNTIME.block_on(async {
        let response = request.send().await.unwrap();
        let status = response.status().as_u16();
        Reply { status, headers: response.headers().clone(), body: response.bytes().await.ok().map(Into::into) }
    })
}

impl Reply {
    pub fn bytes(&self) -> &[u8] {
        self.body.as_ref().expect("the body is whole")
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes()).into_owned()
    }

    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).unwrap_or_else(|| panic!("no {name} with {}", self.content())).to_str().unwrap()
    }

    #[track_caller]
    pub fn cookie(&self) -> String {
        self.header("set-cookie").split(';').next().unwrap().to_owned()
    }

    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.content());
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.text().contains(text), "no {text:?} in {}", self.content());
        self
    }

    #[track_caller]
    pub fn lacks(self, text: &str) -> Self {
        assert!(!self.text().contains(text), "{text:?} in {}", self.content());
        self
    }

    /// The first address in the page that starts so.
    #[track_caller]
    pub fn link(&self, start: &str) -> String {
        format!("{start}{}", unescaped(between(&self.text(), &format!("=\"{start}"), "\"")))
    }

    fn content(&self) -> String {
        self.text().rsplit("<main").next().unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

#[track_caller]
pub fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    let (_, rest) = text.split_once(start).unwrap_or_else(|| panic!("no {start:?} in {text}"));
    rest.split(end).next().unwrap()
}

fn unescaped(html: &str) -> String {
    html.replace("&#39;", "'").replace("&#38;", "&").replace("&amp;", "&")
}

pub fn picture(width: u32, height: u32, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Vec::new();
    let image = RgbImage::from_fn(width, height, |x, y| Rgb([x as u8, y as u8, 128]));
    image.write_to(&mut Cursor::new(&mut bytes), format).unwrap();
    bytes
}
