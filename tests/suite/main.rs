//! Every integration test, in one binary so that it links once and shares one Azurite.

mod support;

mod store;
