//! A helper that runs a command on a pseudo-terminal.

use std::{
    fs::File,
    io::{Read, Write},
    process::{Child, Command},
    sync::{Arc, Mutex},
};

use rustix::{
    pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt},
    termios::{Winsize, tcsetwinsize},
};

use crate::helpers::{kill_child, until};

const ROWS: u16 = 24;
const COLUMNS: u16 = 80;

pub struct Terminal {
    child: Child,
    keyboard: File,
    printed: Arc<Mutex<Vec<u8>>>,
    /// How much had been printed when keys were last pressed.
    seen_bytes: usize,
}

impl Terminal {
    pub fn run(mut command: Command) -> Self {
        let keyboard =
            File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap());
        grantpt(&keyboard).and_then(|()| unlockpt(&keyboard)).unwrap();
        tcsetwinsize(&keyboard, Winsize { ws_row: ROWS, ws_col: COLUMNS, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();
        let name = ptsname(&keyboard, Vec::new()).unwrap().into_string().unwrap();
        let side = || File::options().read(true).write(true).open(&name).unwrap();
        let child = command.env("TERM", "xterm").stdin(side()).stdout(side()).stderr(side()).spawn().unwrap();
        let printed = Arc::<Mutex<Vec<u8>>>::default();
        let mut screen = keyboard.try_clone().unwrap();
        let shared = printed.clone();
        let mut buffer = [0; 4096];
        std::thread::spawn(move || {
            while let Ok(count @ 1..) = screen.read(&mut buffer) {
                shared.lock().unwrap().extend(&buffer[..count]);
            }
        });
        Self { child, keyboard, printed, seen_bytes: 0 }
    }

    pub fn printed(&self) -> String {
        String::from_utf8_lossy(&self.printed.lock().unwrap()).into_owned()
    }

    pub fn screen(&self) -> String {
        let mut parser = vt100::Parser::new(ROWS, COLUMNS, 0);
        parser.process(&self.printed.lock().unwrap());
        parser.screen().contents()
    }

    pub fn press(&mut self, keys: &str) {
        self.seen_bytes = self.printed.lock().unwrap().len();
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Waits for this text to be printed after the last keys.
    pub async fn shows(&self, text: &str) {
        until(async || crate::helpers::holds(&self.printed.lock().unwrap()[self.seen_bytes..], text)).await;
    }

    pub async fn succeeds(&mut self) -> bool {
        until(async || self.child.try_wait().unwrap().is_some()).await;
        self.child.wait().unwrap().success()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        kill_child(&mut self.child);
        if std::thread::panicking() {
            eprintln!("the terminal had:\n{}", self.screen());
        }
    }
}
