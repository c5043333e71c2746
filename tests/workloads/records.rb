# An interpreter with its own collector: strings, arrays and hashes too large to embed in its slots.
require 'json'

random = Random.new(1)
total = 0
4.times do
  records = Array.new(6000) do |id|
    { 'id' => id, 'customer' => "customer number #{random.rand(900)} of the northern region",
      'items' => Array.new(4 + random.rand(8)) { "article-#{random.rand(10**20)}-in-stock" } }
  end
  groups = JSON.parse(JSON.generate(records)).group_by { |record| record['customer'] }
  total += groups.sum { |_, group| group.flat_map { |record| record['items'] }.sort.join(',').size }
end
puts total
