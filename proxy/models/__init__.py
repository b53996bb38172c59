"""What a model is: where its template comes from, and what its vocabulary says."""
