//! What every native method does: it turns an error or a panic into an exception.

use std::any::Any;

use jni::errors::ErrorPolicy;
use jni::objects::JThrowable;
use jni::{Env, jni_sig, jni_str};
use udepot_binding::{Error, Kind};

pub(crate) struct Failure(Error);
pub(crate) type Result<T> = std::result::Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<jni::errors::Error> for Failure {
    fn from(error: jni::errors::Error) -> Self {
        Self(Error::new(Kind::Internal, format!("a call to the JVM failed: {error}")))
    }
}

pub(crate) struct Throw;

impl<T: Default> ErrorPolicy<T, Failure> for Throw {
    type Captures<'local: 'method, 'method> = ();

    fn on_error<'local: 'method, 'method>(
        env: &mut Env<'local>,
        (): &mut (),
        Failure(error): Failure,
    ) -> jni::errors::Result<T> {
        throw(env, error)
    }

    fn on_panic<'local: 'method, 'method>(
        env: &mut Env<'local>,
        (): &mut (),
        payload: Box<dyn Any + Send>,
    ) -> jni::errors::Result<T> {
        throw(env, Error::of_panic(&*payload))
    }
}

/// One that is pending already, such as an `OutOfMemoryError`, is the true cause.
fn throw<T: Default>(env: &mut Env, error: Error) -> jni::errors::Result<T> {
    if !env.exception_check() {
        let Error { kind, message, current, position } = error;
        let (kind, message) = (env.new_string(format!("{kind:?}"))?, env.new_string(message)?);
        let exception = env.call_static_method(
            jni_str!("udepot/UdepotException"),
            jni_str!("of"),
            jni_sig!("(Ljava/lang/String;Ljava/lang/String;JI)Ludepot/UdepotException;"),
            &[(&kind).into(), (&message).into(), (current as i64).into(), (position as i32).into()],
        )?;
        let exception = env.cast_local::<JThrowable>(exception.l()?)?;
        // Its error only says that an exception is now pending.
        _ = env.throw(exception);
    }
    Ok(T::default())
}

/// Defines native methods. A body has the environment, and gives a `Result`.
macro_rules! natives {
    ($(fn $name:ident<$local:lifetime>($env:ident $(, $argument:ident: $kind:ty)*) -> $output:ty $body:block)*) => {$(
        #[jni::jni_mangle("udepot.Native")]
        #[allow(clippy::too_many_arguments, clippy::unused_unit)]
        pub fn $name<$local>(
            mut unowned: jni::EnvUnowned<$local>,
            _receiver: jni::objects::JObject<$local>,
            $($argument: $kind),*
        ) -> $output {
            unowned.with_env(|$env| -> $crate::call::Result<$output> { $body }).resolve::<$crate::call::Throw>()
        }
    )*};
}
