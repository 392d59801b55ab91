//! The former name of [`super::decline_reason::DeclineReason`].

pub(super) use super::decline_reason::DeclineReason as Refusal;
