//! Touching a mapping without dying of SIGBUS, which the kernel sends for poisoned persistent
//! memory, for a page beyond the end of a truncated file, and when a disk fails.
//!
//! On x86-64 a signal handler ends the instruction that faults. It passes every other SIGBUS to
//! the handler that was there before. On other processors the kernel does the copying.

#[cfg(target_arch = "x86_64")]
pub(super) use by_handler::{MARK, copy, guarded, prepare};
#[cfg(not(target_arch = "x86_64"))]
pub(super) use by_kernel::{copy, prepare};

#[cfg(target_arch = "x86_64")]
mod by_handler {
    use std::ffi::{c_int, c_void};
    use std::io;
    use std::ptr::{null, null_mut};
    use std::sync::OnceLock;

    use libc::{REG_R8, REG_R9, REG_R10, REG_RIP, SIGBUS};

    /// In `r9`, it says that `r8` is the address of a guarded instruction, and `r10` of the next.
    pub(in crate::mapped) const MARK: i64 = 0x7544_6570_6f74_2121;

    static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();

    /// Runs one instruction, and tells whether it ended without a fault.
    macro_rules! guarded {
        ($instruction:literal, $($operands:tt)*) => {{
            let mut mark = $crate::mapped::faults::MARK;
            std::arch::asm!(
                "lea r8, [rip + 2f]",
                "lea r10, [rip + 3f]",
                "2:",
                $instruction,
                "3:",
                $($operands)*,
                out("r8") _,
                inout("r9") mark,
                out("r10") _,
                options(nostack, preserves_flags),
            );
            mark != 0
        }};
    }
    pub(in crate::mapped) use guarded;

    /// Installs the handler, once.
    pub(in crate::mapped) fn prepare() -> io::Result<()> {
        let checked = |result| if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) };
        static INSTALLED: OnceLock<bool> = OnceLock::new();
        // SAFETY: zeros are a valid action, and the handler is one for `SA_SIGINFO`.
        let install = || unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            checked(libc::sigaction(SIGBUS, null(), &raw mut action))?;
            PREVIOUS.get_or_init(|| action);
            action.sa_sigaction = handle as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
            checked(libc::sigaction(SIGBUS, &raw const action, null_mut()))
        };
        match INSTALLED.get_or_init(|| install().is_ok()) {
            true => Ok(()),
            false => Err(io::Error::other("the mapped back end cannot handle SIGBUS here")),
        }
    }

    unsafe extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
        type Plain = unsafe extern "C" fn(c_int);
        type Informed = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
        // SAFETY: the kernel passes valid pointers, an action's flags tell its handler's type, and
        // a handler may call `sigaction` and `raise`.
        unsafe {
            let registers = &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs;
            let [at, start, mark, end] = [REG_RIP, REG_R8, REG_R9, REG_R10].map(|i| i as usize);
            let is_fault = (libc::BUS_ADRALN..=libc::BUS_MCEERR_AR).contains(&(*info).si_code);
            if is_fault && registers[mark] == MARK && registers[at] == registers[start] {
                (registers[at], registers[mark]) = (registers[end], 0);
                return;
            }
            let Some(previous) = PREVIOUS.get() else { return };
            match previous.sa_sigaction {
                libc::SIG_IGN if !is_fault => {}
                libc::SIG_DFL | libc::SIG_IGN => {
                    libc::sigaction(signal, previous, null_mut());
                    libc::raise(signal);
                }
                handler if previous.sa_flags & libc::SA_SIGINFO != 0 => {
                    std::mem::transmute::<usize, Informed>(handler)(signal, info, context);
                }
                handler => std::mem::transmute::<usize, Plain>(handler)(signal),
            }
        }
    }

    /// Returns whether all the bytes were copied.
    ///
    /// # Safety
    /// Both ranges must be mapped and apart, and [`prepare`] must have succeeded.
    #[inline]
    pub(in crate::mapped) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) -> bool {
        // SAFETY: the caller vouches for the ranges.
        unsafe {
            guarded!("rep movsb", inout("rsi") from => _, inout("rdi") to => _, inout("rcx") len => _)
        }
    }
}

#[cfg(any(test, not(target_arch = "x86_64")))]
mod by_kernel {
    use std::io;

    /// Fails if a seccomp filter refuses the system call.
    pub(in crate::mapped) fn prepare() -> io::Result<()> {
        // SAFETY: each is one byte of ours.
        match unsafe { copy(&1, &mut 0, 1) } {
            true => Ok(()),
            false => Err(io::Error::last_os_error()),
        }
    }

    /// Returns whether all the bytes were copied.
    ///
    /// # Safety
    /// Nothing else may be using the bytes at `to`.
    pub(in crate::mapped) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) -> bool {
        let range = |start: *mut u8| libc::iovec { iov_base: start.cast(), iov_len: len };
        let (to, from) = (range(to), range(from.cast_mut()));
        // SAFETY: the kernel checks both ranges, and the caller vouches for the one that changes.
        unsafe { libc::process_vm_readv(libc::getpid(), &to, 1, &from, 1, 0) == len as isize }
    }

    #[test]
    fn a_page_beyond_the_end_of_the_file_fails_a_copy() {
        let (file, page) = (tempfile::tempfile().unwrap(), rustix::param::page_size());
        file.set_len(page as u64).unwrap();
        let mapping = memmap2::MmapOptions::new().len(2 * page).map_raw(&file).unwrap();
        let mut bytes = vec![1; 2 * page];
        if let Err(refusal) = prepare() {
            let notice = format!("NOT TESTED: process_vm_readv: {refusal}\n");
            return io::Write::write_all(&mut io::stderr(), notice.as_bytes()).unwrap();
        }
        for len in [page, 2 * page] {
            // SAFETY: both ranges are ours.
            unsafe {
                assert_eq!(copy(mapping.as_ptr(), bytes.as_mut_ptr(), len), len == page);
                assert_eq!(copy(bytes.as_ptr(), mapping.as_mut_ptr(), len), len == page);
            }
        }
        assert_eq!(bytes[0], 0);
    }
}
