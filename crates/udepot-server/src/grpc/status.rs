//! Faults as gRPC's standard statuses.

use tonic::Status;
use tonic::metadata::MetadataValue;
use udepot_grpc::v1::Failure;
use udepot_proto::command::{Code, Fault};

pub(super) fn of(Fault { code, message, current, position }: Fault) -> Status {
    use tonic::Code::*;
    let standard = match code {
        Code::Malformed | Code::Invalid | Code::TooLarge => InvalidArgument,
        Code::Unsupported => Unimplemented,
        Code::Unauthenticated => Unauthenticated,
        Code::Forbidden => PermissionDenied,
        Code::OutOfRange => OutOfRange,
        Code::ConditionFailed
        | Code::NotANumber
        | Code::NotOrdered
        | Code::PluginRefused
        | Code::Misplaced
        | Code::Arriving => FailedPrecondition,
        Code::NoSuchPool | Code::NoSuchPlugin => NotFound,
        Code::PoolExists => AlreadyExists,
        Code::Full | Code::Quota | Code::Overloaded => ResourceExhausted,
        Code::Interrupted | Code::Conflict | Code::PluginStopped => Aborted,
        Code::Damaged => DataLoss,
        Code::ReadOnly | Code::Unavailable => Unavailable,
        Code::InDoubt => Unknown,
        Code::Io | Code::Internal => Internal,
    };
    let mut status = named(Status::new(standard, message), code.name());
    if code == Code::ConditionFailed {
        status
            .metadata_mut()
            .insert("udepot-version", u64::from(current.unwrap_or_default()).into());
        status.metadata_mut().insert("udepot-position", position.into());
    }
    status
}

/// A status as the failure of one request in a stream.
pub(super) fn failure(status: &Status) -> Failure {
    let code = status.metadata().get("udepot-code").and_then(|code| code.to_str().ok());
    Failure {
        code: code.unwrap_or(Code::Internal.name()).to_owned(),
        message: status.message().to_owned(),
    }
}

pub(super) fn absent() -> Status {
    named(Status::not_found("the key is absent"), "absent")
}

pub(super) fn too_long(bytes: usize, limit: usize) -> Status {
    let message = format!(
        "the message has {bytes} bytes, and the limit is {limit}: Write takes a long value in parts"
    );
    named(Status::resource_exhausted(message), Code::TooLarge.name())
}

pub(super) fn late() -> Status {
    Status::deadline_exceeded("the deadline has passed; a write may still happen")
}

fn named(mut status: Status, name: &'static str) -> Status {
    status.metadata_mut().insert("udepot-code", MetadataValue::from_static(name));
    status
}
