// Short-lived blocks that the standard library allocates for one function of the program.
use std::collections::HashMap;

#[inline(never)]
fn render_labels(items: &HashMap<String, usize>) -> usize {
    let mut labels = Vec::new();
    for (name, count) in items {
        labels.push(Box::new(format!("{} x {}", name.to_uppercase(), count)));
    }
    labels.clone().len()
}

fn main() {
    let mut items = HashMap::new();
    for i in 0..20 {
        items.insert(i.to_string(), i);
    }
    let total: usize = (0..500).map(|_| render_labels(&items)).sum();
    assert_eq!(total, 10000);
}
