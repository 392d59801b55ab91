//! Microsoft Entra sign-in, of exactly the kind that was asked for.

use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use azure_core::credentials::{AccessToken, TokenCredential, TokenRequestOptions};
use azure_core::error::{Error, ErrorKind};
use azure_core::http::ClientOptions;
use azure_core::time::OffsetDateTime;
use azure_identity::{
    AzureCliCredential, AzureCliCredentialOptions, ClientAssertionCredentialOptions, ClientSecretCredential,
    ClientSecretCredentialOptions, ManagedIdentityCredential, ManagedIdentityCredentialOptions, UserAssignedId,
    WorkloadIdentityCredential, WorkloadIdentityCredentialOptions,
};
use parking_lot::Mutex;

use super::failure::is_transient;
use super::transport::sdk_options;
use crate::store::http::{ConnectionMode, Pool, Transport};
use crate::store::retry::ServerAnswered;
use crate::store::throttle::Limit;
use crate::store::{Login, Timeouts};

/// `az` is slow to start on a small machine, but it may also hang.
const TOKEN_DEADLINE: Duration = Duration::from_secs(90);
/// A new operation takes over a token only if it lasts at least this much longer.
const MIN_TOKEN_LIFE: Duration = Duration::from_secs(10 * 60);

/// Where a connection gets its tokens. It keeps the latest, so that each operation need not sign in again.
#[derive(Debug)]
pub(super) struct TokenSource {
    login: Login,
    sdk_credential: Arc<dyn TokenCredential>,
    latest: Mutex<Option<AccessToken>>,
}

impl TokenSource {
    pub(super) fn new(login: Login, timeouts: Timeouts) -> Result<Self, String> {
        Ok(Self { login, sdk_credential: sdk_credential(login, timeouts)?, latest: Mutex::new(None) })
    }

    /// The credential for one operation.
    pub(super) fn credential(self: &Arc<Self>) -> Arc<dyn TokenCredential> {
        Arc::new(OperationCredential { source: self.clone(), has_had_token: AtomicBool::new(false) })
    }

    fn cached(&self) -> Option<AccessToken> {
        let needed_until = OffsetDateTime::now_utc() + MIN_TOKEN_LIFE;
        self.latest.lock().clone().filter(|token| token.expires_on > needed_until)
    }

    async fn fetch(
        &self,
        scopes: &[&str],
        options: Option<TokenRequestOptions<'_>>,
    ) -> azure_core::Result<AccessToken> {
        let request = self.sdk_credential.get_token(scopes, options);
        let Ok(outcome) = tokio::time::timeout(TOKEN_DEADLINE, request).await else {
            return Err(Error::with_message(ErrorKind::Io, "no token came in time"));
        };
        let token = outcome?;
        *self.latest.lock() = Some(token.clone());
        Ok(token)
    }
}

/// Gives one operation its tokens, and tells a refusal from an outage.
#[derive(Debug)]
struct OperationCredential {
    source: Arc<TokenSource>,
    has_had_token: AtomicBool,
}

impl OperationCredential {
    fn classify(&self, error: &Error) -> Error {
        let login = self.source.login;
        // `az` does not say why it failed. If it worked earlier in this operation, the network is the likely cause.
        let az_has_worked = login == Login::AzureCli && self.has_had_token.load(Relaxed);
        let is_outage = az_has_worked || has_transient_cause(error);
        let kind = if is_outage { ErrorKind::Connection } else { ErrorKind::Credential };
        Error::with_message(kind, describe(login, error))
    }
}

#[async_trait::async_trait]
impl TokenCredential for OperationCredential {
    async fn get_token(
        &self,
        scopes: &[&str],
        options: Option<TokenRequestOptions<'_>>,
    ) -> azure_core::Result<AccessToken> {
        // The SDK keeps the token that it is given. It asks again only when it needs a fresh one.
        let cached = if self.has_had_token.load(Relaxed) { None } else { self.source.cached() };
        let token = match cached {
            Some(token) => token,
            None => self.source.fetch(scopes, options).await.map_err(|error| self.classify(&error))?,
        };
        self.has_had_token.store(true, Relaxed);
        Ok(token)
    }
}

fn sdk_credential(login: Login, timeouts: Timeouts) -> Result<Arc<dyn TokenCredential>, String> {
    let required = |name: &str| variable(name).ok_or_else(|| format!("login = \"{login}\" needs {name} to be set"));
    let failed = |error: Error| describe(login, &error);
    match login {
        Login::AzureCli => {
            let options = AzureCliCredentialOptions { tenant_id: variable("AZURE_TENANT_ID"), ..Default::default() };
            Ok(AzureCliCredential::new(Some(options)).map_err(failed)?)
        }
        Login::ServicePrincipal => {
            let tenant = required("AZURE_TENANT_ID")?;
            let client = required("AZURE_CLIENT_ID")?;
            let secret = required("AZURE_CLIENT_SECRET")?;
            let options =
                ClientSecretCredentialOptions { client_options: client_options(ConnectionMode::Https, timeouts)? };
            Ok(ClientSecretCredential::new(&tenant, client, secret.into(), Some(options)).map_err(failed)?)
        }
        Login::WorkloadIdentity => {
            let options = WorkloadIdentityCredentialOptions {
                tenant_id: Some(required("AZURE_TENANT_ID")?),
                client_id: Some(required("AZURE_CLIENT_ID")?),
                token_file_path: Some(required("AZURE_FEDERATED_TOKEN_FILE")?.into()),
                credential_options: ClientAssertionCredentialOptions {
                    client_options: client_options(ConnectionMode::Https, timeouts)?,
                },
            };
            Ok(WorkloadIdentityCredential::new(Some(options)).map_err(failed)?)
        }
        Login::ManagedIdentity => {
            let options = ManagedIdentityCredentialOptions {
                user_assigned_id: variable("AZURE_CLIENT_ID").map(UserAssignedId::ClientId),
                // The identity service is local to the machine, and its tokens must not pass through a proxy.
                client_options: client_options(ConnectionMode::NoProxy, timeouts)?,
            };
            Ok(ManagedIdentityCredential::new(Some(options)).map_err(failed)?)
        }
    }
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn client_options(mode: ConnectionMode, timeouts: Timeouts) -> Result<ClientOptions, String> {
    let pool = Arc::new(Pool::new(mode)?);
    let transport =
        Transport { pool, timeouts, server_answered: ServerAnswered::default(), upload_limit: Limit::default() };
    Ok(sdk_options(transport))
}

/// The SDK wraps a network error in a credential error, and offers the inner one only as a `source`.
fn has_transient_cause(error: &Error) -> bool {
    if is_transient(error) {
        return true;
    }
    let cause = error.source().and_then(|cause| cause.downcast_ref::<Error>());
    cause.is_some_and(has_transient_cause)
}

fn describe(login: Login, error: &Error) -> String {
    let text = error.to_string();
    let cause = match text.split_once("authentication failed.") {
        Some((_, cause)) => cause,
        None => &text,
    };
    let first_line = cause.trim().lines().next().unwrap_or_default();
    format!("the {login} login failed: {first_line}")
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU32;

    use super::*;
    use crate::store::RUNTIME;

    /// Issues the tokens "1", "2" and so on.
    #[derive(Debug)]
    struct Issuer {
        issued: AtomicU32,
        lifetime: Duration,
    }

    #[async_trait::async_trait]
    impl TokenCredential for Issuer {
        async fn get_token(&self, _: &[&str], _: Option<TokenRequestOptions<'_>>) -> azure_core::Result<AccessToken> {
            let number = self.issued.fetch_add(1, Relaxed) + 1;
            Ok(AccessToken::new(number.to_string(), OffsetDateTime::now_utc() + self.lifetime))
        }
    }

    fn source_with(lifetime: Duration) -> Arc<TokenSource> {
        let sdk_credential = Arc::new(Issuer { issued: AtomicU32::new(0), lifetime });
        Arc::new(TokenSource { login: Login::AzureCli, sdk_credential, latest: Mutex::new(None) })
    }

    fn token_of(credential: &dyn TokenCredential) -> String {
        let token = RUNTIME.block_on(credential.get_token(&[], None)).unwrap();
        token.token.secret().to_owned()
    }

    #[test]
    fn operations_share_a_token_until_one_asks_for_a_fresh_one() {
        let source = source_with(Duration::from_secs(3600));
        let first = source.credential();
        assert_eq!(token_of(&*first), "1");
        assert_eq!(token_of(&*source.credential()), "1");
        assert_eq!(token_of(&*first), "2");
        assert_eq!(token_of(&*source.credential()), "2");
    }

    #[test]
    fn a_token_that_is_about_to_expire_is_not_shared() {
        let source = source_with(Duration::from_secs(60));
        assert_eq!(token_of(&*source.credential()), "1");
        assert_eq!(token_of(&*source.credential()), "2");
    }
}
