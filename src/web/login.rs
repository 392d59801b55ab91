//! Who may see the pages: the secret that admits a browser, and the sessions of those that gave it.

use std::collections::VecDeque;
use std::time::Duration;

use axum::http::HeaderMap;
use axum::http::header::COOKIE;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::format::unicode::composed_text;
use crate::platform;
use crate::store::Secret;

const SESSION_LIFETIME: Duration = Duration::from_hours(7 * 24);
const MAX_SESSIONS: usize = 100;

pub(super) struct Login {
    /// Browsers send a host's cookies to all its ports, so two servers need two names.
    cookie_name: String,
    state: Mutex<State>,
}

struct State {
    credential: Credential,
    /// Oldest first.
    sessions: VecDeque<Session>,
}

#[derive(PartialEq)]
enum Credential {
    Password(Secret),
    /// It is new at each start.
    Token(Secret),
}

struct Session {
    id: Secret,
    /// On the clock that counts suspend.
    expires: Duration,
}

/// How the browser reaches us, or the proxy in front of us.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Transport {
    Plain,
    Tls,
}

impl Login {
    pub(super) fn new(password: Option<Secret>, port: u16) -> Self {
        let credential = password.map_or_else(|| Credential::Token(random_secret()), Credential::Password);
        let state = State { credential, sessions: VecDeque::new() };
        Self { cookie_name: format!("arius-run-{port}"), state: Mutex::new(state) }
    }

    /// `None` if there is a password.
    pub(super) fn token(&self) -> Option<Secret> {
        match &self.state.lock().credential {
            Credential::Token(token) => Some(token.clone()),
            Credential::Password(_) => None,
        }
    }

    /// A new password ends every session.
    pub(super) fn set_password(&self, password: Secret) {
        let credential = Credential::Password(password);
        let mut state = self.state.lock();
        if state.credential != credential {
            *state = State { credential, sessions: VecDeque::new() };
        }
    }

    /// Returns the `Set-Cookie` of a new session, if `given` is the password or the token.
    pub(super) fn log_in(&self, given: &str, transport: Transport) -> Option<String> {
        let mut state = self.state.lock();
        let (Credential::Password(secret) | Credential::Token(secret)) = &state.credential;
        if !is_same_secret(secret, given) {
            return None;
        }
        if state.sessions.len() == MAX_SESSIONS {
            state.sessions.pop_front();
        }
        let id = random_secret();
        let mut cookie = self.cookie(id.expose(), SESSION_LIFETIME);
        if transport == Transport::Tls {
            cookie += "; Secure";
        }
        state.sessions.push_back(Session { id, expires: platform::since_boot() + SESSION_LIFETIME });
        Some(cookie)
    }

    /// Ends the request's session, and returns the `Set-Cookie` that removes it from the browser.
    pub(super) fn log_out(&self, headers: &HeaderMap) -> String {
        self.state.lock().sessions.retain(|session| !self.is_named_by(session, headers));
        self.cookie("", Duration::ZERO)
    }

    pub(super) fn has_session(&self, headers: &HeaderMap) -> bool {
        let mut state = self.state.lock();
        let now = platform::since_boot();
        state.sessions.retain(|session| session.expires > now);
        state.sessions.iter().any(|session| self.is_named_by(session, headers))
    }

    fn is_named_by(&self, session: &Session, headers: &HeaderMap) -> bool {
        // Other programs on this host may have set cookies that are not text.
        let lines = headers.get_all(COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
        for line in lines {
            for (name, value) in line.split(';').filter_map(|cookie| cookie.trim().split_once('=')) {
                if name == self.cookie_name && is_same_secret(&session.id, value) {
                    return true;
                }
            }
        }
        false
    }

    fn cookie(&self, value: &str, lifetime: Duration) -> String {
        format!("{}={value}; Path=/; Max-Age={}; HttpOnly; SameSite=Strict", self.cookie_name, lifetime.as_secs())
    }
}

fn random_secret() -> Secret {
    Secret::new(hex::encode(platform::random::<32>()))
}

/// Comparing digests keeps the length out of the time taken too. Keyboards and editors compose accents differently.
fn is_same_secret(secret: &Secret, given: &str) -> bool {
    let digest = |text: &str| Sha256::digest(composed_text(text));
    digest(secret.expose())[..].ct_eq(&digest(given)[..]).into()
}
