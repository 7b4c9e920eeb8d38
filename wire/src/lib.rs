//! RoCEv2 headers, the ICRC and CM messages.
