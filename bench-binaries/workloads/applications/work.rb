# Parses, documents and serializes modules of Ruby's own library. The argument picks which.
require "digest"
require "erb"
require "json"
require "ripper"
require "yaml"

pattern = ARGV[0] == "train" ? "{net,uri,optparse}/*.rb" : "{rubygems/commands,openssl,psych}/*.rb"
page = ERB.new("<% counts.each do |kind, count| %><li><%= kind %>: <%= count %></li><% end %>")
Dir.glob(pattern, base: RbConfig::CONFIG["rubylibdir"]).sort.each do |name|
  source = File.read(File.join(RbConfig::CONFIG["rubylibdir"], name), encoding: "UTF-8")
  tokens = Ripper.lex(source).map { |place, kind, text| { "line" => place[0], "kind" => kind.to_s, "text" => text } }
  counts = JSON.parse(JSON.generate(tokens)).group_by { _1["kind"] }.transform_values(&:size)
  words = source.scan(/[a-z_]+/).tally.sort_by { |word, count| [-count, word] }.to_h
  RubyVM::InstructionSequence.compile(source)
  puts Digest::MD5.hexdigest(page.result(binding) + YAML.load(words.to_yaml).inspect + Ripper.sexp(source).flatten.join)
end
