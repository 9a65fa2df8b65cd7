//! Logging in: a user name and password, or SCRAM-SHA-256 by AUTH (3.15, 4.12).
//!
//! The CONNECT is held until the engine has accepted the login, so a wrong one takes over no
//! session and leaves no will.

use braidmq_model::{Connect, Credentials, Refusal, Reply, Request, Turn};

use crate::connection::{Awaited, Connection, Phase};
use crate::fault::{Fault, Reason, Result};
use crate::properties::{Block, Id, Ids};
use crate::wire::{Reader, kind};

const SCRAM: &[u8] = b"SCRAM-SHA-256";

const AUTH_PROPERTIES: Ids =
    Ids::USER.and(Id::AuthenticationMethod).and(Id::AuthenticationData).and(Id::ReasonString);

/// A CONNECT that awaits its login, and the properties of its CONNACK.
#[derive(Debug)]
pub(crate) struct Admission {
    pub connect: Connect,
    pub terms: Vec<u8>,
}

/// Where a connection stands with SCRAM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scram {
    /// The CONNECT did not ask for it.
    Unused,
    /// The client may begin it again.
    Idle,
    /// The client has a challenge to answer.
    Challenged,
}

/// The virtual host, which is `/` unless the user name is `vhost:user`, and the credentials.
pub(crate) fn read<'a>(
    user_name: &'a str,
    password: &[u8],
    properties: Block<'_>,
) -> Result<(&'a str, Credentials)> {
    let (vhost, user) = user_name.rsplit_once(':').unwrap_or(("/", user_name));
    let data = properties.bytes(Id::AuthenticationData);
    let credentials = match properties.bytes(Id::AuthenticationMethod) {
        Some(SCRAM) => Credentials::ScramFirst(data.unwrap_or_default().into()),
        // MQTT-4.12.0-1
        Some(_) => {
            let text = "the only authentication method is SCRAM-SHA-256";
            return Err(Fault::new(Reason::BAD_AUTHENTICATION_METHOD, text));
        }
        // 3.1.2.11.10
        None if data.is_some() => {
            return Err(Fault::protocol(
                "AuthenticationData is given without AuthenticationMethod",
            ));
        }
        None if user.is_empty() && password.is_empty() => Credentials::None,
        None => Credentials::Password { user: user.into(), password: password.into() },
    };
    Ok((vhost, credentials))
}

impl Connection {
    /// Asks for the session, after the login if the client gave one.
    pub(crate) fn seek_admission(
        &mut self,
        admission: Admission,
        credentials: Credentials,
        turn: &mut Turn<'_>,
    ) {
        if credentials == Credentials::None {
            return self.ask_for_session(admission, turn);
        }
        if let Credentials::ScramFirst(_) = credentials {
            self.scram = Scram::Idle;
        }
        self.admission = Some(Box::new(admission));
        self.offer(credentials, turn);
    }

    fn ask_for_session(&mut self, Admission { connect, terms }: Admission, turn: &mut Turn<'_>) {
        self.phase = Phase::Waiting;
        self.ask(Request::Connect(connect), Awaited::Connack(terms), turn);
    }

    fn offer(&mut self, credentials: Credentials, turn: &mut Turn<'_>) {
        self.phase = Phase::Waiting;
        self.ask(Request::Login(credentials), Awaited::Login, turn);
    }

    pub(crate) fn receive_auth(&mut self, reader: Reader<'_>, turn: &mut Turn<'_>) -> Result<()> {
        let (reason, properties) = self.peer.ending(reader, AUTH_PROPERTIES)?;
        // MQTT-4.12.0-5, MQTT-4.12.1-1
        if properties.bytes(Id::AuthenticationMethod) != Some(SCRAM) {
            return Err(Fault::protocol("AUTH names another method than the CONNECT"));
        }
        let data = properties.bytes(Id::AuthenticationData).unwrap_or_default().into();
        let credentials = match (reason, self.scram) {
            (Reason::CONTINUE_AUTHENTICATION, Scram::Challenged) => Credentials::ScramFinal(data),
            (Reason::REAUTHENTICATE, Scram::Idle) => Credentials::ScramFirst(data),
            _ => return Err(Fault::protocol("AUTH has a reason code that is out of turn")),
        };
        self.scram = Scram::Idle;
        self.offer(credentials, turn);
        Ok(())
    }

    pub(crate) fn handle_login(
        &mut self,
        reply: &std::result::Result<Reply, Refusal>,
        turn: &mut Turn<'_>,
    ) {
        match reply {
            _ if self.phase == Phase::Closing => {}
            Ok(Reply::Challenge(challenge)) => {
                self.put_auth(Reason::CONTINUE_AUTHENTICATION, challenge, turn);
                self.scram = Scram::Challenged;
                if !self.is_admitted {
                    self.phase = Phase::Challenged;
                }
            }
            Ok(Reply::LoggedIn(account)) => match self.admission.take() {
                Some(mut admission) => {
                    if self.scram != Scram::Unused {
                        put_step(&account.proof, &mut admission.terms);
                    }
                    match self.check_terms(&admission.terms) {
                        Ok(()) => self.ask_for_session(*admission, turn),
                        Err(fault) => self.turn_away(fault, turn),
                    }
                }
                None => self.put_auth(Reason::SUCCESS, &account.proof, turn),
            },
            Ok(_) => self.turn_away(Fault::new(Reason::UNSPECIFIED, "the login failed"), turn),
            Err(refusal) if self.is_admitted => self.fail(Fault::revoked(refusal), turn),
            Err(refusal) => self.turn_away(Fault::refused(refusal, Reason::NOT_AUTHORIZED), turn),
        }
    }

    fn put_auth(&self, reason: Reason, data: &[u8], turn: &mut Turn<'_>) {
        let mut properties = Vec::new();
        put_step(data, &mut properties);
        self.peer.put(kind::AUTH, &[reason.0], Some(&properties), &[], turn.output);
    }
}

fn put_step(data: &[u8], properties: &mut Vec<u8>) {
    Id::AuthenticationMethod.put_bytes(SCRAM, properties);
    Id::AuthenticationData.put_bytes(data, properties);
}
