# Fits models to random tables, reshapes them and prints summaries. The caller defines `seed` and `rounds`.
set.seed(seed)
for (round in seq_len(rounds)) {
  rows <- 40 + round %% 30
  data <- data.frame(x = rnorm(rows), z = runif(rows), group = factor(sample(letters[1:4], rows, TRUE)))
  data$y <- data$x * 2 + as.integer(data$group) + rnorm(rows)
  print(round(coef(summary(lm(y ~ x * z + group, data))), 3))
  means <- aggregate(y ~ group, data, mean)
  joined <- merge(data, means, by = "group")
  print(head(joined[order(joined$x), ], 3), digits = 3)
  print(table(cut(data$z, 3), data$group))
  words <- vapply(seq_len(rows), function(i) paste(sample(letters, 5), collapse = ""), "")
  cat(sprintf("%6s", toupper(gsub("[aeiou]+", "-", sort(words)[1:5]))), "\n")
  cat(deparse(D(parse(text = sprintf("sin(x)^%d / (1 + x)", round))[[1]], "x")), "\n")
}
