//! What a Node should look like, decided without I/O
