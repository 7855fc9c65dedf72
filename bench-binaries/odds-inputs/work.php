<?php
// Indexes the words of the files that are named, through classes that it writes itself.
foreach (array_slice($argv, 1) as $number => $file) {
    $words = array_count_values(preg_split('/\W+/', strtolower(file_get_contents($file))));
    arsort($words);
    foreach (array_keys($words) as $rank => $word) {
        $class = sprintf('Word%d_%d', $number, $rank);
        eval("class $class extends ArrayObject implements JsonSerializable {
            public function __construct(private string \$text, public ?int \$rank = null) {}
            public function letters() { foreach (str_split(\$this->text) as \$at => \$one) yield \$at => ucfirst(\$one); }
            public function jsonSerialize(): mixed {
                try { return match (true) { \$this->rank % 3 == 0 => intdiv(9, \$this->rank % 2), default => [...\$this->letters()] }; }
                catch (Error \$error) { return \$error->getMessage(); }
            }
        }");
        $all[] = json_decode(json_encode(new $class((string) $word, $rank)), true);
    }
    usort($all, fn($a, $b) => serialize($a) <=> serialize($b));
    echo strlen(var_export(unserialize(serialize($all)), true)), "\n";
}
