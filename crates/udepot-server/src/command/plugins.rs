//! The calls for plugins.

use udepot_ado::Error;
use udepot_core::LocalStore;
use udepot_proto::command::{Code, Command, Fault, Reply};

use super::caller::Attempt;
use super::{Caller, Data, Executor};

impl Caller {
    pub(super) async fn invoke(&self, pool: &LocalStore, command: &Command) -> Attempt {
        let plugins = &self.executor.plugins;
        Ok(Reply::Data(Data::Made(match command {
            Command::Invoke { key, value: None, request } => {
                plugins.invoke(pool, key, request).await?
            }
            Command::Invoke { key, value: Some(value), request } => {
                plugins.invoke_put(pool, key, value, request).await?
            }
            _ => unreachable!("it is no invocation"),
        })))
    }

    pub(super) async fn manage_plugins(&self, pool: &LocalStore, command: &Command) -> Attempt {
        let plugins = &self.executor.plugins;
        Ok(match command {
            Command::Attach { name, options, module } => {
                match &module[..] {
                    [] => plugins.attach_native(pool, name, options.clone()).await?,
                    module => plugins.attach(pool, name, module, options.clone()).await?,
                }
                Reply::Done
            }
            Command::Detach { name } => {
                plugins.detach(pool, name).await?;
                Reply::Done
            }
            _ => Reply::Plugins(plugins.list(pool)?),
        })
    }
}

impl Executor {
    #[cold]
    pub(super) fn plugin_fault(&self, error: &Error) -> Fault {
        let code = match error {
            Error::NoSuchPlugin { .. } => Code::NoSuchPlugin,
            Error::InvalidArgument { .. } => Code::Invalid,
            Error::TooLarge { .. } => Code::TooLarge,
            Error::Refused { .. } => Code::PluginRefused,
            Error::Stopped { .. } => {
                self.log(error);
                Code::PluginStopped
            }
            Error::Conflict => Code::Interrupted,
            Error::Overloaded { .. } => Code::Overloaded,
            _ => Code::Internal,
        };
        Fault::new(code, error.to_string())
    }
}
