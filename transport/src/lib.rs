//! The requester, responder and CM state machines.
