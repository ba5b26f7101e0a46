//! Turns what triggers send into hints
