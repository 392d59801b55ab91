//! Microsoft Entra sign-in, of exactly the kind that was asked for.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use azure_core::credentials::{AccessToken, TokenCredential, TokenRequestOptions};
use azure_core::error::{Error, ErrorKind};
use azure_identity::{
    AzureCliCredential, AzureCliCredentialOptions, ClientAssertionCredentialOptions, ClientSecretCredential,
    ClientSecretCredentialOptions, ManagedIdentityCredential, ManagedIdentityCredentialOptions, UserAssignedId,
    WorkloadIdentityCredential, WorkloadIdentityCredentialOptions,
};

use super::failure::is_transient;
use super::transport::{Link, client_options, http_client};
use crate::store::Login;
use crate::store::patience::Patience;
use crate::store::retry::Contact;

/// `az` is slow to start on a small machine, but it may also hang.
const TOKEN_DEADLINE: Duration = Duration::from_secs(90);

pub(super) fn credential(login: Login, patience: Patience) -> Result<Arc<dyn TokenCredential>, String> {
    let optional = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let required = |name: &str| optional(name).ok_or_else(|| format!("login = \"{login}\" needs {name} to be set"));
    let options = |builder: fn() -> _| client_options(builder, Link { patience, ..Link::default() });

    let source: azure_core::Result<Arc<dyn TokenCredential>> = match login {
        Login::AzureCli => {
            let options = AzureCliCredentialOptions { tenant_id: optional("AZURE_TENANT_ID"), ..Default::default() };
            AzureCliCredential::new(Some(options)).map(|source| source as _)
        }
        Login::ServicePrincipal => ClientSecretCredential::new(
            &required("AZURE_TENANT_ID")?,
            required("AZURE_CLIENT_ID")?,
            required("AZURE_CLIENT_SECRET")?.into(),
            Some(ClientSecretCredentialOptions { client_options: options(http_client)? }),
        )
        .map(|source| source as _),
        Login::WorkloadIdentity => WorkloadIdentityCredential::new(Some(WorkloadIdentityCredentialOptions {
            tenant_id: Some(required("AZURE_TENANT_ID")?),
            client_id: Some(required("AZURE_CLIENT_ID")?),
            token_file_path: Some(required("AZURE_FEDERATED_TOKEN_FILE")?.into()),
            credential_options: ClientAssertionCredentialOptions { client_options: options(http_client)? },
        }))
        .map(|source| source as _),
        Login::ManagedIdentity => ManagedIdentityCredential::new(Some(ManagedIdentityCredentialOptions {
            user_assigned_id: optional("AZURE_CLIENT_ID").map(UserAssignedId::ClientId),
            // The identity service is local to the machine, and its tokens must not pass through a proxy.
            client_options: options(|| http_client().no_proxy())?,
        }))
        .map(|source| source as _),
    };
    let source = source.map_err(|error| describe(login, &error))?;
    Ok(Arc::new(Tokens { login, source, has_worked: Contact::default() }))
}

/// Gives a credential a deadline, and tells a refusal from an outage.
#[derive(Debug)]
struct Tokens {
    login: Login,
    source: Arc<dyn TokenCredential>,
    has_worked: Contact,
}

#[async_trait::async_trait]
impl TokenCredential for Tokens {
    async fn get_token(
        &self,
        scopes: &[&str],
        options: Option<TokenRequestOptions<'_>>,
    ) -> azure_core::Result<AccessToken> {
        let token = tokio::time::timeout(TOKEN_DEADLINE, self.source.get_token(scopes, options)).await;
        let token = token.unwrap_or_else(|_| Err(Error::with_message(ErrorKind::Io, "no token came in time")));
        token.inspect(|_| self.has_worked.record()).map_err(|error| {
            let mut causes = std::iter::successors(Some(&error), |&cause| cause.source()?.downcast_ref());
            // `az` does not say why it failed. If it worked earlier in this run, the network is the likely cause.
            let may_pass = causes.any(is_transient) || (self.login == Login::AzureCli && self.has_worked.is_made());
            let kind = if may_pass { ErrorKind::Connection } else { ErrorKind::Credential };
            Error::with_message(kind, describe(self.login, &error))
        })
    }
}

fn describe(login: Login, error: &Error) -> String {
    let text = error.to_string();
    let cause = text.split_once("authentication failed.").map_or(text.as_str(), |(_, cause)| cause);
    format!("the {login} login failed: {}", cause.trim().lines().next().unwrap_or_default())
}
