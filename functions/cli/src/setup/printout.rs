//! YAML documents, and what the operator must know before using them.

use serde::Serialize;
use serde_json::Value;

/// What one `setup` command prints.
#[derive(Default)]
pub struct Printout {
    pub notes: Vec<String>,
    documents: Vec<Document>,
}

/// `apiVersion` and `kind` are separate fields so that they print first. Other keys are sorted.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Document {
    #[serde(skip_serializing_if = "Option::is_none")]
    api_version: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<&'static str>,
    #[serde(flatten)]
    body: Value,
}

impl Printout {
    pub fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    pub fn add(&mut self, api_version: &'static str, kind: &'static str, body: Value) {
        self.documents.push(Document { api_version: Some(api_version), kind: Some(kind), body });
    }

    /// Adds Talos's main machine config document, which has no `kind` and goes before all others.
    pub fn lead_with(&mut self, body: Value) {
        self.documents.insert(0, Document { api_version: None, kind: None, body });
    }

    /// Renders the notes as comments, and then the documents. A saved file thus keeps its warnings.
    pub fn yaml(&self) -> anyhow::Result<String> {
        let comments: String = self.notes.iter().map(|note| comment(note)).collect();
        let documents: Result<Vec<_>, _> =
            self.documents.iter().map(serde_saphyr::to_string).collect();
        Ok(comments + &documents?.join("---\n"))
    }
}

fn comment(note: &str) -> String {
    let mut comment = String::new();
    let mut line = String::from("# -");
    for word in note.split_whitespace() {
        if line.len() + word.len() >= 100 {
            comment += &(std::mem::replace(&mut line, "#  ".into()) + "\n");
        }
        line = format!("{line} {word}");
    }
    comment + &line + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_stays_a_comment_whatever_it_holds() {
        let comment = comment(&"kind: Secret\n".repeat(20));
        assert!(comment.lines().all(|line| line.starts_with('#') && line.len() <= 100));
        assert_eq!(comment.matches("Secret").count(), 20);
    }
}
