//! Keeps a capture on for as long as the command that asked for it is connected.

use std::{path::PathBuf, time::Duration};

use tokio::{io::AsyncWriteExt, net::UnixStream, select, sync::oneshot::Receiver, time::sleep};

use crate::controller::Handle;

/// The command has closed its sending side, so only a write shows that it is gone.
const HEARTBEAT: Duration = Duration::from_millis(100);

pub struct Capture(Receiver<()>);

impl Capture {
    pub async fn start(controller: &Handle, program: PathBuf) -> anyhow::Result<Self> {
        if controller.visit(|it| Ok(it.data_plane.is_captured())).await? {
            // That command may have just ended, which its next heartbeat will show.
            sleep(3 * HEARTBEAT).await;
        }
        controller.visit(move |it| it.data_plane.start_capture(&program)).await.map(Self)
    }

    pub async fn keep(self, controller: &Handle, mut connection: UnixStream) {
        let hang_up = async {
            while connection.write_all(b" ").await.is_ok() {
                sleep(HEARTBEAT).await;
            }
        };
        select! {
            () = hang_up => {}
            _ = self.0 => {}
        }
        let ended = controller.visit(|it| {
            it.data_plane.end_unread_capture();
            Ok(())
        });
        // An engine that is gone has ended it itself.
        let _ = ended.await;
    }
}
