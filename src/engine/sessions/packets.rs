//! MQTT's acknowledgements, in both directions (4.3).

use braidmq_model::{ChannelId, ConnectionId, Event, Packet, Qos, Step, Verdict};

use crate::engine::groups::Ending;
use crate::engine::state::{PACKET_IDS, Record, SessionId, SessionRecord};
use crate::engine::{Core, DropReason, Stored};
use crate::store::Location;

impl Core {
    /// The latest delivery that took a packet id.
    #[inline]
    fn number_of(&self, session: SessionId, id: u16) -> Option<u64> {
        let newest = self.state.sessions[session].next_number.checked_sub(1)?;
        let place = u64::from(id).checked_sub(1)?;
        newest.checked_sub((newest % PACKET_IDS + PACKET_IDS - place) % PACKET_IDS)
    }

    /// Ends the deliveries with `count` consecutive packet ids.
    #[inline]
    pub fn acknowledge_packets(
        &mut self,
        connection: ConnectionId,
        first: u16,
        count: u64,
    ) -> Stored {
        let Some(session) = self.connections[connection].session else { return Ok(()) };
        let ids = first..=first + (count - 1) as u16;
        match (self.number_of(session, first), self.number_of(session, *ids.end())) {
            (Some(start), Some(end))
                if start + count - 1 == end && !self.has_exactly_once(session, start, end) =>
            {
                self.finish(connection, session, start..=end, Verdict::Acknowledge)
            }
            _ => ids.into_iter().try_for_each(|id| {
                self.take_step(connection, Packet { id, step: Step::Acknowledge })
            }),
        }
    }

    #[inline]
    fn has_exactly_once(&self, session: SessionId, first: u64, last: u64) -> bool {
        let flights = self.state.sessions[session].flights.iter_from(first);
        flights
            .take_while(|&(number, _)| number <= last)
            .any(|(_, flight)| flight.manner.qos == Qos::ExactlyOnce)
    }

    /// The number of the unfinished delivery with a packet id, and the step that it awaits.
    fn awaited(&self, connection: ConnectionId, id: u16) -> Option<(u64, Step)> {
        let connection = &self.connections[connection];
        let session = connection.session?;
        let number = self.number_of(session, id)?;
        let Some(flight) = self.state.sessions[session].flights.get(number) else {
            // A group's message at QoS 1 is only leased.
            connection.channel(ChannelId::CONNECTION)?.leases.get(number)?;
            return Some((number, Step::Acknowledge));
        };
        let step = match flight.manner.qos {
            Qos::ExactlyOnce if flight.released => Step::Complete,
            Qos::ExactlyOnce => Step::Receive,
            _ => Step::Acknowledge,
        };
        Some((number, step))
    }

    fn is_lost(&self, session: SessionId, number: u64) -> bool {
        let flight = self.state.sessions[session].flights.get(number);
        flight.is_some_and(|flight| flight.message == Location::LOST)
    }

    fn finish_one(
        &mut self,
        connection: ConnectionId,
        session: SessionId,
        id: u16,
        verdict: Verdict,
    ) -> Stored {
        self.number_of(session, id)
            .map_or(Ok(()), |number| self.finish(connection, session, number..=number, verdict))
    }

    #[inline]
    fn finish(
        &mut self,
        connection: ConnectionId,
        session: SessionId,
        numbers: std::ops::RangeInclusive<u64>,
        verdict: Verdict,
    ) -> Stored {
        let first = self.state.sessions[session]
            .flights
            .first_from(*numbers.start())
            .map(|(number, _)| number);
        if first.is_some_and(|number| numbers.contains(&number)) {
            self.observe_landing((connection, session), &numbers, verdict);
            self.write(Record::Session(SessionRecord::Acknowledge(session, numbers.clone())))?;
            let wait = self.session_wait(session);
            let unsynced = &mut self.connections[connection].unsynced;
            *unsynced = wait.max(*unsynced);
        }
        if self.connections[connection].channel(ChannelId::CONNECTION).is_some() {
            return self.end_tags(self.session_caller(session), numbers, Ending::Judged(verdict));
        }
        self.unblock(connection);
        Ok(())
    }

    pub fn take_step(&mut self, connection: ConnectionId, Packet { id, step }: Packet) -> Stored {
        let Some(session) = self.connections[connection].session else { return Ok(()) };
        let answer = match (step, self.awaited(connection, id)) {
            (Step::Skip, _)
            | (Step::Acknowledge, Some((_, Step::Acknowledge)))
            | (Step::Refuse, Some((_, Step::Receive)))
            | (Step::Complete, Some((_, Step::Complete))) => {
                return self.finish_one(connection, session, id, Verdict::Acknowledge);
            }
            // Its index page decayed as it was being sent, and with that went its QoS.
            (Step::Acknowledge, Some((number, Step::Receive))) if self.is_lost(session, number) => {
                return self.finish_one(connection, session, id, Verdict::Acknowledge);
            }
            (Step::TooLarge, _) => {
                self.counters.count_drops(DropReason::TooLarge, 1);
                return self.finish_one(connection, session, id, Verdict::Reject);
            }
            (Step::Receive, Some((number, Step::Receive))) => {
                self.write(Record::Session(SessionRecord::Release(session, number)))?;
                Step::Release
            }
            (Step::Receive, None | Some((_, Step::Complete))) => Step::Release,
            (Step::Release, _) => {
                if self.state.sessions[session].inbound.contains(&id) {
                    self.write(Record::Session(SessionRecord::Inbound(session, id, false)))?;
                }
                Step::Complete
            }
            (_, Some(_)) => Step::Misfit,
            (_, None) => return Ok(()),
        };
        self.emit(
            connection,
            self.session_wait(session),
            Event::Packet(Packet { id, step: answer }),
        );
        Ok(())
    }
}
